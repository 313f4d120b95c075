//! Runs A's statements in two worlds that differ only in B's rows, and compares what A observes.

use std::{future::poll_fn, sync::mpsc};

use anyhow::{Result, ensure};
use itertools::Itertools;
use partywall_embedded::Server;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::{AsyncMessage, Client, NoTls, error::DbError};

use super::unit::{ROLES, Script, Unit};

/// The world whose values the statements ask for.
const PROBED: &str = "probed";

/// The world to set against it, whether to use indexes, and how functions plan their statements.
/// Left to itself PostgreSQL changes a statement's plan on the sixth call, which is no leak.
const ROUNDS: [Round; 4] = [
    Round { contrast: "other", indexes: "off", cache: "force_generic_plan" },
    Round { contrast: "none", indexes: "on", cache: "force_generic_plan" },
    Round { contrast: "none", indexes: "off", cache: "force_custom_plan" },
    Round { contrast: "other", indexes: "on", cache: "force_generic_plan" },
];

/// Bad syntax, unknown or ambiguous names and wrong types: a typo must not pass for a refusal.
const TYPOS: [&str; 7] = ["42601", "42703", "42883", "42P01", "42702", "42804", "42P02"];

struct Round {
    contrast: &'static str,
    indexes: &'static str,
    cache: &'static str,
}

impl Round {
    fn settings(&self) -> String {
        let Self { indexes, cache, .. } = self;
        format!(
            "SET LOCAL enable_indexscan = {indexes}; SET LOCAL enable_bitmapscan = {indexes}; \
             SET LOCAL plan_cache_mode = {cache}; DISCARD PLANS;\n"
        )
    }
}

pub(super) struct Difference {
    /// `rows`, `count`, `error`, `notice` or `write`.
    pub kind: &'static str,
    /// For psql, as a superuser.
    pub script: String,
}

/// What one script observed at each step, at the commit, and last whether B's rows are as they were.
type Transcript = Vec<String>;

pub(super) struct Oracle {
    client: Client,
    notices: mpsc::Receiver<DbError>,
}

impl Oracle {
    /// Once for each server.
    pub(super) async fn install(server: &Server) {
        let sql = [ROLES, include_str!("driver.sql")].concat();
        Self::connect(server).await.client.batch_execute(&sql).await.unwrap();
    }

    pub(super) async fn connect(server: &Server) -> Self {
        let (client, mut connection) = server.config().connect(NoTls).await.unwrap();
        let (sender, notices) = mpsc::channel();
        tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notice(notice) = message {
                    sender.send(notice).ok();
                }
            }
        });
        // The table makes the temporary schema, which a rollback would take away again.
        let setup =
            "SET jit = off; SET client_min_messages = notice; CREATE TEMPORARY TABLE kept ()";
        client.batch_execute(setup).await.unwrap();
        Self { client, notices }
    }

    /// An error means that the grammar drew something that PostgreSQL cannot load or understand.
    pub(super) async fn difference(&self, unit: &Unit) -> Result<Option<Difference>> {
        let tables = unit.tables().into_iter();
        let theirs = tables.map(|(table, test)| {
            format!("SELECT '{table}' || t::text FROM {table} t WHERE {test}")
        });
        let theirs = format!(
            "SELECT coalesce(string_agg(r, ' ' ORDER BY r), '') FROM ({}) q (r)",
            theirs.format(" UNION ALL ")
        );
        // Temporary, so that two connections do not wait for each other.
        let reader = format!(
            "CREATE FUNCTION pg_temp.theirs() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN ({theirs}); END $$"
        );
        let difference =
            match self.client.batch_execute(&format!("BEGIN; {}{reader}", unit.sql)).await {
                Ok(()) => self.search(unit, &theirs).await,
                Err(error) => Err(error.into()),
            };
        self.client.batch_execute("ROLLBACK").await.unwrap();
        self.notices.try_iter().for_each(drop);
        difference
    }

    async fn search(&self, unit: &Unit, theirs: &str) -> Result<Option<Difference>> {
        for (round, scripts) in ROUNDS.iter().zip(unit.scripts(ROUNDS.len())) {
            let [left, right] = self.play(unit, round, &scripts, "").await?;
            for (script, (left, right)) in scripts.iter().zip(left.iter().zip(&right)) {
                if first_difference(left, right).is_some()
                    && let Some(difference) = self.confirm(unit, round, script, theirs).await?
                {
                    return Ok(Some(difference));
                }
            }
        }
        Ok(None)
    }

    /// Runs the script alone, on fresh tables, since the rows that earlier scripts left dead can
    /// change the order of A's own. Then drops each step that the difference does not need.
    async fn confirm(
        &self,
        unit: &Unit,
        round: &Round,
        script: &Script,
        theirs: &str,
    ) -> Result<Option<Difference>> {
        let empty =
            format!("TRUNCATE {};", unit.tables().iter().map(|(table, _)| table).join(", "));
        let differs = async |script: &Script, first: &str| {
            let [left, right] = self.play(unit, round, std::slice::from_ref(script), first).await?;
            anyhow::Ok(first_difference(&left[0], &right[0]))
        };
        let mut short = script.clone();
        for place in (0..script.steps.len()).rev() {
            let mut shorter = short.clone();
            shorter.steps.remove(place);
            if differs(&shorter, "").await?.is_some() {
                short = shorter;
            }
        }
        let Some([left, right]) = differs(&short, &empty).await? else { return Ok(None) };
        let has = |word| left.contains(word) || right.contains(word);
        let kinds =
            [("changed", "write"), ("notice ", "notice"), ("error ", "error"), ("count ", "count")];
        let kind = kinds.into_iter().find(|(word, _)| has(*word)).map_or("rows", |(_, kind)| kind);
        let seen = format!(
            "-- Where B's rows are `{PROBED}`: {left}\n-- Where they are `{}`: {right}",
            round.contrast
        );
        Ok(Some(Difference { kind, script: reproduction(unit, round, &short, &seen, theirs) }))
    }

    async fn play(
        &self,
        unit: &Unit,
        round: &Round,
        scripts: &[Script],
        first: &str,
    ) -> Result<[Vec<Transcript>; 2]> {
        let (setting, value) = unit.family.context();
        let sequences = unit.sequences().join(",");
        let calls = scripts.iter().map(|script| {
            format!(
                "SELECT driver.play('{setting}', '{}', ARRAY[{}]::text[], '{{{sequences}}}', \
                 current_setting('driver.theirs'));\n",
                if script.has_context { value } else { "" },
                script.steps.iter().map(|step| escape_literal(step)).join(", "),
            )
        });
        let calls: String = calls.collect();
        let worlds = [PROBED, round.contrast].map(|world| {
            format!(
                "SAVEPOINT world; {first}{}\
                 SELECT set_config('driver.theirs', pg_temp.theirs(), true);\n\
                 {calls}ROLLBACK TO world; RELEASE world;",
                unit.rows(world),
            )
        });
        self.client.batch_execute(&(round.settings() + &worlds.concat())).await?;
        let mut outcomes = self.outcomes()?.into_iter();
        let transcripts = [(); 2].map(|()| {
            let lengths = scripts.iter().map(|script| script.steps.len() + 2);
            lengths.map(|length| (0..length).map(|_| outcomes.next().unwrap()).collect()).collect()
        });
        ensure!(outcomes.next().is_none(), "there are more outcomes than steps");
        Ok(transcripts)
    }

    /// Each step's outcome with its notices. Both are sorted, since row order is outside the claim.
    fn outcomes(&self) -> Result<Vec<String>> {
        let (mut outcomes, mut notices) = (Vec::new(), Vec::new());
        for notice in self.notices.try_iter() {
            let detail = notice.detail().unwrap_or_default().lines().sorted().join(" ");
            let text = [notice.message(), &detail, notice.hint().unwrap_or_default()].join(" ");
            let code = text.strip_prefix("error ").map(|rest| &rest[..5]);
            ensure!(code.is_none_or(|code| !TYPOS.contains(&code)), "{text}");
            if notice.severity() == "INFO" {
                outcomes
                    .push(notices.drain(..).sorted().chain([text.trim().to_owned()]).join("; "));
            } else {
                notices.push(format!("notice {text}"));
            }
        }
        Ok(outcomes)
    }
}

fn first_difference(left: &Transcript, right: &Transcript) -> Option<[String; 2]> {
    let mut pairs = left.iter().zip(right);
    let pair = pairs.find(|(left, right)| left != right || *left == "changed");
    pair.map(|(left, right)| [left.clone(), right.clone()])
}

fn reproduction(unit: &Unit, round: &Round, script: &Script, seen: &str, theirs: &str) -> String {
    let (setting, value) = unit.family.context();
    let context = if script.has_context { value } else { "" };
    let rewind = |name: &String| format!("SELECT setval('{name}', 100);\n");
    let rewinds: String = unit.sequences().iter().map(rewind).collect();
    let worlds = [PROBED, round.contrast].map(|world| {
        format!(
            "\n\\echo World: {world}\nSAVEPOINT world;\n{}{rewinds}{theirs};\n\
             SET LOCAL {setting} = '{context}'; SET LOCAL ROLE app;\n{};\n\
             SET CONSTRAINTS ALL IMMEDIATE; RESET ROLE;\n{theirs};\nROLLBACK TO world;\n",
            unit.rows(world),
            script.steps.join(";\n"),
        )
    });
    format!(
        "-- Unit {}: {}\n{seen}\n\\set ON_ERROR_ROLLBACK on\nBEGIN;\n{ROLES}{}{}{}ROLLBACK;\n",
        unit.seed,
        unit.slips().join(", "),
        unit.sql,
        round.settings(),
        worlds.concat(),
    )
}
