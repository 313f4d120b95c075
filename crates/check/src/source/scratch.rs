//! Loading files into a scratch PostgreSQL, so that PostgreSQL says what they mean.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use partywall_embedded::{Installation, MAJORS, Server};
use partywall_store::Endpoint;

use super::copy::Copier;
use super::files::{self, Input, Plan, Tool, Unrun};
use super::origins::names_in;
use super::repair::{Drivers, NeedsNewer, STAND_INS, Skip};
use super::script::{self, Reader, Script, Step};
use super::session::Session;
use super::supabase::{self, Supabase};
use super::{Database, Loaded, Skipped, archive, declared, migrate, remarks, snapshot};
use crate::{Location, Options, catalog, progress::Progress};

const BY_URL: &str =
    "To check a database that has been migrated, run:\n  partywall check \"$DATABASE_URL\"";
const SKIPS_NAMED: usize = 5;

/// All that it takes to build a scratch database, and to build it again.
#[derive(Clone)]
pub(super) struct Recipe {
    pub installation: Installation,
    pub scripts: Arc<[Script]>,
    /// Run after the others, in the database that is examined, with no repairs.
    pub additions: Vec<Arc<Script>>,
    pub tools: Vec<Tool>,
    pub unrun: Vec<Unrun>,
    /// Whether to go on past a syntax error too.
    pub forgives_syntax: bool,
    pub supabase: Option<Supabase>,
    /// The database to examine, if the scripts fill several.
    pub database: Option<String>,
    /// What was assumed before anything ran.
    pub assumptions: Vec<String>,
}

pub(super) async fn load(paths: &[&Path], options: &Options) -> Result<Loaded> {
    let plan = files::plan(paths, options)?;
    if let Some(text) = plan.texts().find(|text| snapshot::is_one(&text.sql)) {
        let file = text.file.display().to_string();
        ensure!(
            plan.inputs.len() == 1,
            "{file} is a snapshot, which cannot run among other sources"
        );
        return snapshot::read(&file, &text.sql);
    }
    let mut loaded = load_plan(&plan, false, options).await.map_err(|error| {
        match paths
            .iter()
            .find(|path| path.is_dir())
            .filter(|_| options.migrate.is_none() && is_in_a_file(&error))
        {
            Some(folder) => anyhow!(
                "{error:#}\nThese files do not run as they stand. {BY_URL}\n{}",
                files::any_program(folder)
            ),
            None => error,
        }
    })?;
    if let Some(declared) = plan.declared()? {
        let schema = load_plan(&declared, true, options).await?;
        let is_dump = declared.texts().any(|text| script::looks_dumped(&text.sql));
        loaded.skipped.extend(declared::ahead(&schema, &loaded, !is_dump));
    }
    for unrun in &plan.unrun {
        doubt_unsecured(&mut loaded, &unrun.location);
    }
    remarks::note(&mut loaded.catalog, &plan.texts().map(|text| &*text.sql).collect_vec());
    loaded.migrations = plan.migrations;
    Ok(loaded)
}

/// A file that did not run may be what gives the tables that it names row security.
fn doubt_unsecured(loaded: &mut Loaded, place: &Location) {
    let text = script::read_text(Path::new(&place.file)).unwrap_or_default();
    let names: HashSet<_> = names_in(&text).collect();
    let skip = loaded.skipped.iter_mut().find(|own| own.location == *place);
    if let Some(skip) = skip.filter(|_| remarks::ENABLE.is_match(&text)) {
        let open =
            loaded.catalog.relations.iter().filter(|own| own.is_table() && !own.row_security);
        let open = open.filter(|own| names.contains(&own.name.name));
        skip.touches.extend(open.map(|own| own.name.to_string()));
        skip.narrows = true;
    }
}

/// Whether it starts with a file and a line, as an error about the SQL does.
fn is_in_a_file(error: &anyhow::Error) -> bool {
    let text = error.to_string();
    let place = text.split(": ").next().and_then(|place| place.rsplit_once(':'));
    place.is_some_and(|(_, line)| line.parse::<usize>().is_ok())
}

async fn load_plan(plan: &Plan, forgives_syntax: bool, options: &Options) -> Result<Loaded> {
    let variables = plan.variables.clone().into_iter().chain(options.variables.clone());
    let mut reader = Reader::new(&variables.collect());
    plan.units().for_each(|unit| reader.preview(unit));
    let script = |input: &Input| match input {
        Input::Sql(unit) => reader.script(unit),
        Input::Ready(script) => Ok(script.clone()),
    };
    let scripts: Vec<Script> = plan.inputs.iter().map(script).try_collect()?;

    let major = plan.supabase.as_ref().and_then(|supabase| supabase.major);
    let stated = scripts.iter().map(|script| script.dumped_from).fold(major, Option::max);
    let load_on = async |installation| {
        let mut recipe = Recipe::new(installation, plan, scripts.clone(), options).await?;
        recipe.forgives_syntax = forgives_syntax;
        recipe.assumptions.extend(reader.assumptions());
        recipe.build().await
    };
    let outcome = on_a_server_that_fits(load_on, stated, options.offline).await;
    outcome.map_err(|error| match reader.guesses() {
        Some(guesses) => anyhow!("{error:#}\n  note: {guesses}"),
        None => error,
    })
}

/// Loads on the PostgreSQL at hand, and again on the newest if its age may be why something failed.
async fn on_a_server_that_fits(
    load_on: impl AsyncFn(Installation) -> Result<Loaded>,
    stated: Option<u32>,
    offline: bool,
) -> Result<Loaded> {
    let mut wanted = partywall_embedded::Options { offline, ..Default::default() };
    let installation = Installation::find(&wanted).await?;
    let (found, newest) = (installation.major(), *MAJORS.end());
    let is_chosen = installation.is_chosen();
    let outcome = load_on(installation).await;
    let may_be_too_old = match &outcome {
        Ok(loaded) => {
            loaded.may_need_newer
                || (stated > Some(found) && loaded.skipped.iter().any(Skipped::matters))
        }
        Err(error) => stated > Some(found) || error.is::<NeedsNewer>(),
    };
    if !may_be_too_old || found == newest {
        return outcome;
    }
    wanted.major = Some(newest);
    let note = format!("note: this was PostgreSQL {found}, and the source may need a newer one");
    if is_chosen {
        return outcome.map_err(|error| anyhow!("{error:#}\n  {note}"));
    }
    match Installation::find(&wanted).await {
        Err(cause) => outcome.map_err(|error| anyhow!("{error:#}\n  {note}, but {cause}")),
        Ok(installation) => {
            drop(outcome);
            let mut loaded = load_on(installation).await?;
            loaded.assumptions.push(format!(
                "PostgreSQL {found} cannot load all of this source, so {newest} was used."
            ));
            Ok(loaded)
        }
    }
}

impl Recipe {
    pub(super) async fn new(
        installation: Installation,
        plan: &Plan,
        mut scripts: Vec<Script>,
        options: &Options,
    ) -> Result<Self> {
        for script in &mut scripts {
            if let [Step::Archive(file)] = script.steps.as_slice() {
                let sql = archive::to_sql(file, &installation).await?;
                *script = Script::verbatim(&format!("{} (as SQL)", file.display()), &sql)?;
            }
        }
        let folder = plan.supabase.iter().map(|supabase| supabase.folder.clone());
        let files = folder.chain(plan.texts().map(|text| text.file.clone())).collect_vec();
        Ok(Self {
            installation,
            supabase: Supabase::detect(
                plan.supabase.as_ref().is_some_and(|folder| folder.is_project(&scripts)),
                plan.tools.contains(&Tool::Supabase),
                &scripts,
            )
            .map(|supabase| supabase.configured(&files))
            .transpose()?,
            scripts: scripts.into(),
            forgives_syntax: false,
            additions: Vec::new(),
            tools: plan.tools.clone(),
            unrun: plan.unrun.clone(),
            database: options.variables.get("database").cloned(),
            assumptions: plan.assumptions.clone(),
        })
    }

    pub(super) async fn build(self) -> Result<Loaded> {
        let mut steps = self.scripts.iter().flat_map(|script| &script.steps);
        let server = match steps.any(|step| matches!(step, Step::Program { .. })) {
            true => migrate::server(&self.installation).await?,
            false => Server::scratch(&self.installation).await?,
        };
        let mut session = Session::open(&server, &self).await?;
        let statements = self.scripts.iter().map(|script| script.steps.len()).sum();
        let progress = Progress::new("loading", statements, "statements")?;
        for script in self.scripts.iter() {
            session.run(script, &progress).await?;
        }
        session.settle(self.database.as_deref()).await?;
        for script in &self.additions {
            session.run(script, &progress).await?;
        }
        drop(progress);
        let (name, record) = session.finish().await?;

        let endpoint = Endpoint::parse(&server.url("postgres", &name))?;
        let client =
            endpoint.connect().await.context("the files leave a database that cannot be read")?;
        let mut loaded = Loaded::of_catalog(catalog::read(&client).await?);
        let renames = record.marks.renames();
        loaded.origins = record.marks.resolve(&client).await?;
        loaded.supabase |= self.supabase.is_some();
        loaded.stand_ins.extend(stand_ins(&loaded));
        let unrun = self.unrun.iter().cloned();
        let unrun = unrun.map(|Unrun { location, reason }| Skip::outside(location, reason, true));
        let skips = record.skips.into_iter().chain(unrun);
        let scripts = Arc::clone(&self.scripts);
        let drivers = LazyCell::new(|| {
            Drivers::of(scripts.iter().flat_map(|script| {
                script.only_if.iter().map(|own| (own, true)).chain(script.queries())
            }))
        });
        loaded.skipped =
            skips.map(|skip| skip.resolve(&loaded.catalog, &renames, &drivers)).collect();
        loaded.skipped.extend(record.unexamined.iter().map(|name| unexamined(name)));
        (loaded.failure, loaded.may_need_newer) = (record.failure, record.may_need_newer);
        let is_theirs =
            |own: &&catalog::Relation| !loaded.stand_ins.contains(&own.name.to_string());
        let left = loaded.catalog.relations.iter().filter(is_theirs).count();
        if loaded.failure.is_some()
            && !self.forgives_syntax
            && (left == 0 || left < record.lost_tables)
        {
            let error = loaded.explain(anyhow!("too little of the schema is left to judge"));
            return Err(if loaded.may_need_newer {
                NeedsNewer(error.to_string()).into()
            } else {
                error
            });
        }
        let afterwards = [self.about_grants(), about_owner(&loaded), about_skips(&loaded.skipped)];
        loaded.assumptions = self
            .assumptions
            .iter()
            .cloned()
            .chain(record.assumptions)
            .chain(afterwards.into_iter().flatten())
            .collect();
        loaded.database = Some(Database { scratch: true, endpoint, server: Some(server) });
        loaded.copier = Some(Copier::Files(Box::new(self)));
        Ok(loaded)
    }

    fn about_grants(&self) -> Option<String> {
        let is_dump = self.scripts.iter().any(|script| script.dumped_from.is_some());
        let has_grants = self
            .scripts
            .iter()
            .chain(self.additions.iter().map(Arc::as_ref))
            .any(Script::has_grants);
        (is_dump && !has_grants && self.tools.is_empty()).then(|| {
            "The dump holds no GRANT, so it may have been made without privileges; only owners reach its tables.".to_owned()
        })
    }
}

fn unexamined(database: &str) -> Skipped {
    Skipped {
        location: Location::default(),
        reason: format!(
            "the database {database} has tables too, and was not examined; choose one with --var database=NAME"
        ),
        touches: vec![format!("the database {database}")],
        touches_all: false,
        narrows: false,
    }
}

/// Relations and functions that are ours, and not the files'.
fn stand_ins(loaded: &Loaded) -> Vec<String> {
    let relations = loaded.catalog.relations.iter().map(|relation| &relation.name);
    let names = relations.chain(loaded.catalog.functions.iter().map(|function| &function.name));
    let may_be_ours = |schema: &str| {
        supabase::SCHEMAS.contains(&schema) || STAND_INS.iter().any(|(_, ours, _)| *ours == schema)
    };
    let names = names.filter(|name| may_be_ours(&name.schema)).map(ToString::to_string);
    names.filter(|name| !loaded.origins.has(name)).dedup().collect()
}

/// Only forced row security tells a superuser from an ordinary owner.
fn about_owner(loaded: &Loaded) -> Option<String> {
    let catalog = &loaded.catalog;
    let views = catalog
        .relations
        .iter()
        .filter(|it| it.view.as_ref().is_some_and(|view| !view.security_invoker));
    let definers = catalog.functions.iter().filter(|function| function.definer);
    let mut owners = views.map(|view| &view.owner).chain(definers.map(|function| &function.owner));
    let matters = !loaded.supabase
        && owners.any(|owner| owner == "postgres")
        && catalog.relations.iter().any(|table| table.force_row_security);
    matters.then(|| {
        "The files ran as the superuser postgres, so views and definer functions that they give no other owner \
         bypass even forced row security."
            .to_owned()
    })
}

/// Skipped statements that touch an object become findings. The others are only listed.
fn about_skips(skipped: &[Skipped]) -> Option<String> {
    let harmless = skipped.iter().filter(|skip| !skip.matters()).collect_vec();
    let mut places =
        harmless.iter().take(SKIPS_NAMED).map(|Skipped { location, reason, .. }| {
            format!("{}:{} ({reason})", location.file, location.line)
        });
    let more = match harmless.len().saturating_sub(SKIPS_NAMED) {
        0 => String::new(),
        count => format!("; and {count} more"),
    };
    (!harmless.is_empty()).then(|| {
        format!("Skipped, and taken to change nobody's access: {}{more}.", places.join("; "))
    })
}
