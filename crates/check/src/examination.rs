//! From a schema to its findings: list the obligations, prove each, and run what the proofs suspect.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::{
    Assumption, Class, Finding, Options, Rule, Severity, Topic,
    catalog::{Name, Privilege, Schema},
    duties::{self, Actor, Obligation, Right, Thing},
    model::{
        Model, Subject,
        postgraphile::{self, Usage},
    },
    progress::Progress,
    prove::{self, Closure, Proof, Support, Suspicion, Takeover},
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
    model.interrupt.allow();
    // Boxed, or the futures of callers nest too deeply for the compiler to lay them out.
    let examination = Box::pin(prove_and_witness(schema, model, loaded, options)).await;
    model.interrupt.forbid();
    let mut examination = examination?;
    if model.interrupt.is_requested() {
        // Any proof may rest on what an unfinished one would have found.
        examination.accounts.iter_mut().for_each(|account| account.closure = None);
        examination.findings.retain(|finding| finding.class == Class::Leak);
        examination.findings.push(wording::interrupted());
    }
    Ok(examination)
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
    let actors = obligations.iter().map(|own| (own.actor.login, own.actor.role)).unique();
    let staff = actors.filter(|(login, role)| model.may_be_staff(schema, login, role));
    let joins = |place: usize| proofs[place].takeovers.iter().any(|own| own.joining.is_some());
    let unserved = obligations.iter().enumerate().filter(|(place, own)| {
        model.postgraphile == Usage::Likely
            && postgraphile::excludes(schema, model, own)
            && !joins(*place)
    });
    let mut examiner = Examiner {
        unserved: unserved.map(|(place, _)| place).collect(),
        schema,
        model,
        staff: staff.map(|(login, role)| Actor { login, role }).collect(),
        runner: Runner::new(schema, model, database),
        has_database: database.is_some(),
        ledger: Ledger::default(),
        accounts: accounts.collect(),
        forgeable: IndexMap::new(),
        misses: HashMap::new(),
    };
    // What any tenant can do says nothing about a role that may be staff's, or what the API
    // may not serve, so those come last.
    let order = obligations.iter().zip(proofs.iter().enumerate());
    let order = order.sorted_by_key(|(own, (place, _))| {
        (examiner.staff.contains(&own.actor), examiner.unserved.contains(place))
    });
    let order = order.map(|(_, proof)| proof).collect_vec();
    let steps = proofs.iter().map(|proof| proof.suspicions.len() + 1).sum();
    let progress = Progress::new("running witnesses", steps, "steps")?;
    // What matters only while something else does not leak waits for all the rest.
    for may_be_moot in [false, true] {
        for &(place, proof) in &order {
            let suspicions = proof.suspicions.iter();
            for suspicion in suspicions.filter(|own| own.moot_if.is_some() == may_be_moot) {
                examiner.hear(place, suspicion).await?;
                progress.advance();
            }
        }
    }
    for (place, proof) in order {
        examiner.wind_up(place, proof).await?;
        progress.advance();
    }
    examiner.reopen_proofs_on_forgeable_rows(&proofs).await?;
    examiner.ledger.raise_stolen_invitations(schema, model);

    let mut findings = examiner.ledger.into_findings();
    if findings.is_empty() && !proofs.iter().any(|proof| proof.reaches_tenant_rows) {
        findings.extend(wording::vacuous(schema, model));
    }
    Ok(Examination { findings, accounts: examiner.accounts })
}

/// The worst finding about writes to a table. It has a question only if all of them do.
struct Forgery {
    class: Class,
    asks: Option<Subject>,
}

struct Examiner<'a> {
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
    /// The actors that may be meant for staff.
    staff: Vec<Actor<'a>>,
    /// The places of the obligations that PostGraphile, if it is the only way in, gives no way to.
    unserved: HashSet<usize>,
    runner: Runner<'a>,
    has_database: bool,
    ledger: Ledger,
    accounts: Vec<Account<'a>>,
    /// The tables in which a tenant writes, or may write, rows that are not its own.
    forgeable: IndexMap<&'a Name, Forgery>,
    /// How often the witnesses of each cause have shown nothing.
    misses: HashMap<Cause, usize>,
}

impl<'a> Examiner<'a> {
    /// The finding with the question that it should carry, if any.
    fn asking(&self, place: usize, mut finding: Finding) -> Finding {
        let actor = self.accounts[place].obligation.actor;
        let takes_ddl = self.model.postgraphile == Usage::Likely
            && (finding.class, finding.rule) == (Class::Leak, Rule::NameCanBeShadowed);
        if (takes_ddl || self.unserved.contains(&place))
            && !finding.is_takeover
            && !self.ledger.has_like(&finding)
        {
            finding.asks = Some(postgraphile::subject());
        }
        if self.staff.contains(&actor) && finding.asks.is_none() && !self.ledger.has_like(&finding)
        {
            finding.asks = Some((Topic::StaffRoles, actor.role.to_owned()));
        }
        finding.asks.take_if(|subject| self.model.answers.denies(subject));
        finding
    }

    fn charge(&mut self, place: usize, finding: Finding, forges: Option<&'a Name>) {
        let finding = self.asking(place, finding);
        if let Some(table) = forges {
            let first = || Forgery { class: finding.class, asks: finding.asks.clone() };
            let forgery = self.forgeable.entry(table).or_insert_with(first);
            forgery.class = finding.class.min(forgery.class);
            forgery.asks.take_if(|_| finding.asks.is_none());
        }
        self.accounts[place].faults.push(self.ledger.add(finding));
    }

    async fn hear(&mut self, place: usize, suspicion: &Suspicion<'a>) -> Result<()> {
        let first = &suspicion.candidates[0];
        if first.support == Support::Witness && self.model.interrupt.is_requested() {
            return Ok(());
        }
        let known = suspicion.moot_if.as_ref().and_then(|name| self.ledger.leak_of(name));
        if let Some(cause) = known.filter(|own| self.ledger.is_as_bad(own, first.claim.severity)) {
            self.accounts[place].faults.push(cause);
            return Ok(());
        }
        let leak = self.asking(place, wording::leak(&first.claim));
        // What is open in any case is not worth a question.
        let plain = self.ledger.like(&Finding { asks: None, ..leak.clone() });
        if let Some(plain) = plain.filter(|own| leak.asks.is_some() && own.weight <= leak.weight) {
            self.accounts[place].faults.push(Cause::of(plain));
            return Ok(());
        }
        let known = self.ledger.like(&leak).map(|own| own.weight);
        let misses = self.misses.entry(Cause::of(&leak)).or_default();
        // A second witness of one cause is worth running only if it may show something worse.
        let mut finding = if known.is_some_and(|known| known <= leak.weight) {
            leak
        } else if *misses >= MAX_MISSES && first.support == Support::Witness {
            wording::untried(&first.claim, suspicion.keeps_rule)
        } else {
            let finding = wording::heard(self.runner.hear(suspicion).await?, suspicion.keeps_rule);
            let is_news =
                finding.class == Class::Leak && known.is_none_or(|own| finding.weight < own);
            *misses += usize::from(!is_news);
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
        // A probe tells neither what is meant from the rest, nor an insert from a change.
        let faults = &self.accounts[place].faults;
        let mut leaks = faults.iter().filter_map(|own| self.ledger.leak(own));
        let is_told = leaks.any(|own| own.asks.is_some() || own.weight < Severity::Low);
        if let Some(function) = proof.probe.filter(|_| !faults.is_empty() && !is_told)
            && !self.model.answers.has(&(Topic::PublicResults, function.name.to_string()))
            && let Some(sql) = self.runner.probe(obligation.actor.role, function).await?
        {
            let mut leak = wording::probed(obligation.actor, function, sql);
            if self.model.may_publish(self.schema, function) {
                leak.asks = Some((Topic::PublicResults, function.name.to_string()));
            }
            self.charge(place, leak, None);
        }
        if let Some((table, scenario)) = &proof.control
            && let Outcome::NotShown(error) = self.runner.run(scenario).await?.outcome
        {
            self.charge(place, wording::own_rows_hidden(obligation.actor, table, error), None);
        }
        Ok(())
    }

    /// A proof that looks rows up holds only if no tenant can write those rows at will.
    async fn reopen_proofs_on_forgeable_rows(&mut self, proofs: &[Proof<'a>]) -> Result<()> {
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
                let mut finding = wording::trusts_forgeable_rows(
                    first.get_or_insert_with(|| object.clone()),
                    table,
                    class,
                );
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
            let own = proof.takeovers.iter().filter(|own| own.table.name == *table);
            own.filter_map(move |own| {
                let leaks = account.faults.iter().filter(|own| own.class == Class::Leak);
                let claimed = own.joining.as_ref().map(|claim| Cause::of(&wording::leak(claim)));
                let leak =
                    leaks.min_by_key(|own| (own.asks.is_some(), Some(*own) != claimed.as_ref()))?;
                leak.asks.is_none().then(|| (own, account.obligation.actor, leak.clone()))
            })
        });
        let takeovers = takeovers.sorted_by_key(|(own, ..)| own.joining.is_none());
        // What leaks by itself would be read with or without the write.
        let sound = self.accounts.iter().positions(|own| {
            own.faults.iter().all(|own| own.class != Class::Leak || own.asks.is_some())
        });
        let sound = sound.filter(|place| proofs[*place].trusts.contains(&table)).collect_vec();
        let mut opened = HashSet::new();
        for (takeover, actor, leak) in takeovers.take(MAX_MISSES).collect_vec() {
            self.follow_takeover(takeover, (actor, &leak), &sound, &mut opened).await?;
        }
        Ok(())
    }

    async fn follow_takeover(
        &mut self,
        takeover: &Takeover<'a>,
        (actor, leak): (Actor<'a>, &Cause),
        sound: &[usize],
        opened: &mut HashSet<usize>,
    ) -> Result<()> {
        let reads = sound.iter().filter_map(|place| match self.accounts[*place].obligation {
            Obligation { thing: Thing::Relation(read), right, actor: reader }
                if right == Right::Privilege(Privilege::Select)
                    && reader == actor
                    && read.is_table()
                    && self.model.is_owned_by_tenant(read) =>
            {
                Some((*place, read))
            }
            _ => None,
        });
        // The written row is itself a row of its table, so that table shows least.
        let reads = reads.sorted_by_key(|(_, read)| read.name == takeover.table.name).collect_vec();
        let (mut credit, mut is_shown) = (MAX_FRUITLESS_READS, false);
        for &(place, read) in reads.iter().filter(|_| self.has_database) {
            if credit == 0 || (is_shown && opened.contains(&place)) {
                continue;
            }
            let Some(witness) = self.runner.reads_after(takeover, read).await? else {
                credit -= 1;
                continue;
            };
            let is_tenant_wide =
                self.model.is_root(takeover.table) || takeover.key_from(read).is_none();
            match takeover.joining.as_ref().filter(|_| is_tenant_wide) {
                Some(claim) => self.ledger.raise(leak, &wording::leak(claim), Some(witness)),
                None => self.ledger.raise_to(leak, Severity::High),
            }
            self.ledger.extend(leak, read.name.to_string());
            self.accounts[place].faults.push(leak.clone());
            opened.insert(place);
            (credit, is_shown) = (MAX_FRUITLESS_READS, true);
        }
        // With nothing to try, the row that makes a member is all the evidence that there can be.
        if let Some(claim) =
            takeover.joining.as_ref().filter(|_| !self.has_database || reads.is_empty())
        {
            self.ledger.raise(leak, &wording::leak(claim), None);
        }
        Ok(())
    }
}
