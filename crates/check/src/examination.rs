//! From a schema to its findings: list the obligations, prove each, and run what the proofs suspect.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;

use crate::{
    Assumption, Class, Finding, Options, Topic,
    catalog::{Name, Privilege, Schema},
    duties::{self, Obligation, Right, Thing},
    model::Model,
    prove::{self, Closure, Proof, Support, Suspicion},
    report::{Cause, Ledger, wording},
    source::Loaded,
    witness::{Outcome, Runner},
};

/// After this many suspicions of one cause have shown nothing, the rest stay open untried.
const MAX_MISSES: usize = 4;
/// After this many tables in a row have shown nothing, a forged row is taken to open no more.
const MAX_FRUITLESS_READS: usize = 12;

/// Every leak and every gap in the proof, and what became of each obligation.
pub(crate) struct Examination<'a> {
    pub findings: Vec<Finding>,
    pub accounts: Vec<Account<'a>>,
}

pub(crate) struct Account<'a> {
    pub obligation: Obligation<'a>,
    /// It counts only if there is no fault.
    pub closure: Option<Closure>,
    pub faults: Vec<Cause>,
}

pub(crate) async fn examine<'a>(
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
    loaded: &'a Loaded,
    options: &Options,
) -> Result<Examination<'a>> {
    // Boxed, or the futures of callers nest too deeply for the compiler to lay them out.
    Box::pin(prove_and_witness(schema, model, loaded, options)).await
}

async fn prove_and_witness<'a>(
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
    loaded: &'a Loaded,
    options: &Options,
) -> Result<Examination<'a>> {
    let database = loaded.database.as_ref().filter(|database| database.scratch || options.confirm);
    let obligations = duties::list(schema, model);
    let proofs = prove::all(schema, model, &obligations, database.is_some())?;
    let accounts = obligations.iter().zip(&proofs).map(|(obligation, proof)| Account {
        obligation: *obligation,
        closure: proof.closure,
        faults: Vec::new(),
    });
    let mut examiner = Examiner {
        model,
        runner: Runner::new(schema, model, database),
        ledger: Ledger::default(),
        accounts: accounts.collect(),
        forgeable: IndexMap::new(),
        misses: HashMap::new(),
    };
    // What matters only while something else does not leak waits for all the rest.
    for may_be_moot in [false, true] {
        for (place, proof) in proofs.iter().enumerate() {
            let suspicions = proof.suspicions.iter();
            for suspicion in suspicions.filter(|own| own.moot_if.is_some() == may_be_moot) {
                examiner.hear(place, suspicion).await?;
            }
        }
    }
    for (place, proof) in proofs.iter().enumerate() {
        examiner.wind_up(place, proof).await?;
    }
    examiner.withdraw_leaning(&proofs).await?;

    let mut findings = examiner.ledger.into_findings();
    if findings.is_empty() && !proofs.iter().any(|proof| proof.reaches_tenant_rows) {
        findings.extend(wording::vacuous(schema, model));
    }
    Ok(Examination { findings, accounts: examiner.accounts })
}

/// The worst finding about writes to a table. It has a question only if all of them do.
struct Forgery {
    class: Class,
    asks: Option<(Topic, String)>,
}

struct Examiner<'a> {
    model: &'a Model<'a>,
    runner: Runner<'a>,
    ledger: Ledger,
    accounts: Vec<Account<'a>>,
    /// The tables in which a tenant writes, or may write, rows that are not its own.
    forgeable: IndexMap<&'a Name, Forgery>,
    /// How often the witnesses of each cause have shown nothing.
    misses: HashMap<Cause, usize>,
}

impl<'a> Examiner<'a> {
    fn charge(&mut self, place: usize, finding: Finding, forges: Option<&'a Name>) {
        if let Some(table) = forges {
            let first = || Forgery { class: finding.class, asks: finding.asks.clone() };
            let forgery = self.forgeable.entry(table).or_insert_with(first);
            forgery.class = finding.class.min(forgery.class);
            forgery.asks.take_if(|_| finding.asks.is_none());
        }
        self.accounts[place].faults.push(self.ledger.add(finding));
    }

    async fn hear(&mut self, place: usize, suspicion: &Suspicion<'a>) -> Result<()> {
        if let Some(cause) = suspicion.moot_if.as_ref().and_then(|name| self.ledger.leak_of(name)) {
            self.accounts[place].faults.push(cause);
            return Ok(());
        }
        let first = &suspicion.candidates[0];
        let leak = wording::leak(&first.claim);
        let misses = self.misses.entry(Cause::of(&leak)).or_default();
        let mut finding = if self.ledger.has_like(&leak) {
            leak
        } else if *misses >= MAX_MISSES && first.support == Support::Witness {
            wording::untried(&first.claim, suspicion.keeps_rule)
        } else {
            let finding = wording::heard(self.runner.hear(suspicion).await?, suspicion.keeps_rule);
            *misses += usize::from(finding.class != Class::Leak);
            finding
        };
        if let (Some((topic, subject)), Class::Unproven) = (&suspicion.settled_by, finding.class) {
            if self.model.is_declared(*topic, subject) {
                self.accounts[place].closure = Some(Closure::Exempt(Assumption::Declared));
                return Ok(());
            }
            finding.asks.clone_from(&suspicion.settled_by);
        }
        self.charge(place, finding, suspicion.forges);
        Ok(())
    }

    async fn wind_up(&mut self, place: usize, proof: &Proof<'a>) -> Result<()> {
        for open in &proof.open {
            self.charge(place, wording::open(open), open.forges);
        }
        let Account { obligation, closure, faults } = &self.accounts[place];
        let (obligation, is_silent) = (*obligation, closure.is_none() && faults.is_empty());
        if is_silent {
            self.charge(place, wording::unexamined(&obligation), None);
        }
        if self.ledger.leak_of(&obligation.object()).is_some() {
            return Ok(());
        }
        if let Some(function) = proof.probe.filter(|_| !self.accounts[place].faults.is_empty())
            && let Some(sql) = self.runner.probe(obligation.actor.role, function).await?
        {
            self.charge(place, wording::probed(obligation.actor, function, sql), None);
        }
        if let Some((table, scenario)) = &proof.control
            && let Outcome::NotShown(error) = self.runner.run(scenario).await?.outcome
        {
            self.charge(place, wording::own_rows_hidden(obligation.actor, table, error), None);
        }
        Ok(())
    }

    /// A proof that looks rows up holds only if no tenant can write those rows at will.
    async fn withdraw_leaning(&mut self, proofs: &[Proof<'a>]) -> Result<()> {
        let forgeable = std::mem::take(&mut self.forgeable);
        for (table, _) in forgeable.iter().filter(|(_, own)| own.class == Class::Leak) {
            self.follow_takeovers(table, proofs).await?;
        }
        for (table, Forgery { class, asks }) in forgeable {
            let mut first = None;
            for (place, _) in
                proofs.iter().enumerate().filter(|(_, own)| own.trusts.contains(&table))
            {
                let object = self.accounts[place].obligation.object();
                if object == table.to_string() || self.ledger.leak_of(&object).is_some() {
                    continue;
                }
                let mut finding =
                    wording::leaning(first.get_or_insert_with(|| object.clone()), table, class);
                finding.affects.extend((object != finding.object).then_some(object));
                finding.asks.clone_from(&asks);
                self.charge(place, finding, None);
            }
        }
        Ok(())
    }

    /// Lists beneath a leak that writes `table` each table that a witness reads after such a write.
    async fn follow_takeovers(&mut self, table: &Name, proofs: &[Proof<'a>]) -> Result<()> {
        let takeovers = proofs.iter().zip(&self.accounts).flat_map(|(proof, account)| {
            let leak = account.faults.iter().find(|own| own.class == Class::Leak).cloned();
            let own = proof.takeovers.iter().filter(|own| own.table.name == *table);
            own.filter_map(move |own| Some((own, account.obligation.actor, leak.clone()?)))
        });
        for (takeover, actor, leak) in takeovers.take(MAX_MISSES).collect::<Vec<_>>() {
            let mut credit = MAX_FRUITLESS_READS;
            for (proof, account) in proofs.iter().zip(&mut self.accounts) {
                let Obligation { thing: Thing::Relation(read), right, .. } = account.obligation
                else {
                    continue;
                };
                let is_due = right == Right::Privilege(Privilege::Select)
                    && account.obligation.actor == actor
                    && proof.trusts.contains(&table)
                    && read.is_table()
                    && self.model.is_owned_by_tenant(read)
                    && self.ledger.leak_of(&read.name.to_string()).is_none();
                if !is_due || credit == 0 {
                    continue;
                }
                if self.runner.reads_after(takeover, read).await? {
                    self.ledger.extend(&leak, read.name.to_string());
                    account.faults.push(leak.clone());
                    credit = MAX_FRUITLESS_READS;
                } else {
                    credit -= 1;
                }
            }
        }
        Ok(())
    }
}
