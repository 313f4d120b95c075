//! Which files make up a source, and in what order they run.

mod dump;
mod flyway;
mod graphile;
pub(super) mod liquibase;
mod outline;
pub(super) mod paths;
mod programs;
mod project;
mod search;
mod settings;
mod sqitch;
mod supabase;
mod tool;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::script::{Script, Step, Text, Unit};
use crate::{Location, Options};
use outline::Outline;
use paths::{listed, parent};
pub(super) use project::any_program;
pub(super) use supabase::SupabaseFolder;
pub(crate) use tool::Migrations;
pub(super) use tool::Tool;

#[derive(Clone)]
pub(super) enum Input {
    Sql(Unit),
    Ready(Script),
}

/// Something that may be part of the schema and does not run.
#[derive(Clone)]
pub(super) struct Unrun {
    pub location: Location,
    pub reason: String,
}

#[derive(Default)]
pub(super) struct Plan {
    pub inputs: Vec<Input>,
    pub unrun: Vec<Unrun>,
    /// Of all the migrations among the inputs.
    pub tools: Vec<Tool>,
    /// Those that run last.
    pub migrations: Option<Migrations>,
    pub supabase: Option<SupabaseFolder>,
    /// The values that the tool's settings give to placeholders.
    pub variables: BTreeMap<String, String>,
    pub assumptions: Vec<String>,
}

pub(super) fn plan(sources: &[&Path], options: &Options) -> Result<Plan> {
    let last = sources.len().saturating_sub(1);
    let commanded = sources.iter().position(|source| source.is_dir()).unwrap_or(last);
    let mut plan = Plan::default();
    for (place, source) in sources.iter().enumerate() {
        plan.append(match &options.migrate {
            Some(command) if place == commanded => Plan::of_command(command, source),
            _ if is_folder(source) => project::plan(source, options)?,
            _ => Plan::of_place(source, options)?,
        });
    }
    Ok(plan)
}

fn is_folder(path: &Path) -> bool {
    path.is_dir() && !super::archive::is_one(path)
}

impl Plan {
    pub(super) fn units(&self) -> impl Iterator<Item = &Unit> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Sql(unit) => Some(unit),
            Input::Ready(_) => None,
        })
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &Text> {
        self.units().flat_map(|unit| &unit.texts)
    }

    fn append(&mut self, later: Self) {
        // Each of Flyway's locations brings all the others.
        let real = |plan: &Self| {
            let own = plan.migrations.as_ref().filter(|own| own.tool == Tool::Flyway)?;
            own.files.iter().map(|file| file.canonicalize().ok()).collect::<Option<Vec<_>>>()
        };
        if real(self).is_some_and(|files| Some(files) == real(&later)) {
            return;
        }
        self.inputs.extend(later.inputs);
        self.unrun.extend(later.unrun);
        self.variables.extend(later.variables);
        self.tools.extend(later.tools);
        self.migrations = later.migrations;
        self.supabase = self.supabase.take().or(later.supabase);
        self.assumptions.extend(later.assumptions);
    }

    fn run(&mut self, file: &Path, in_transaction: bool) -> Result<()> {
        self.run_with(file, in_transaction, &Options::default())
    }

    /// A changelog takes its properties from `options`.
    fn run_with(&mut self, file: &Path, in_transaction: bool, options: &Options) -> Result<()> {
        let text = Text::read(file)?;
        if liquibase::is_formatted(&text.sql) && file.is_file() {
            return liquibase::add(file, options, self);
        }
        self.inputs.push(Input::Sql(Unit { texts: vec![text], in_transaction, only_if: None }));
        Ok(())
    }

    fn leave(&mut self, file: &Path, line: usize, reason: impl Into<String>) {
        let location = Location { file: file.display().to_string(), line };
        self.unrun.push(Unrun { location, reason: reason.into() });
    }

    fn of_command(command: &str, source: &Path) -> Self {
        let folder = if source.is_dir() { source.to_owned() } else { parent(source) };
        let supabase = SupabaseFolder::at(&folder.join("supabase"));
        let assumption =
            format!("The schema is what --migrate left, run in `{}`.", folder.display());
        let step = Step::Program { command: command.to_owned(), folder };
        Self {
            inputs: vec![Input::Ready(Script::of(step))],
            supabase: supabase.filter(|folder| folder.is_configured),
            assumptions: vec![assumption],
            ..Self::default()
        }
    }

    /// A file, or a folder that holds the migrations itself.
    fn of_place(path: &Path, options: &Options) -> Result<Self> {
        if is_folder(path) {
            return Self::of_migrations(Migrations::read(path)?, options);
        }
        if let Some(migrations) = Migrations::listed_in(path)? {
            return Self::of_migrations(migrations, options);
        }
        let mut plan = Self { supabase: SupabaseFolder::at(&parent(path)), ..Self::default() };
        if super::archive::is_one(path) {
            plan.inputs.push(Input::Ready(Script::of(Step::Archive(path.to_owned()))));
        } else {
            plan.run_with(path, false, options)?;
        }
        Ok(plan)
    }

    fn of_migrations(migrations: Migrations, options: &Options) -> Result<Self> {
        let Migrations { folder, tool, files, unused, list } = &migrations;
        let mut plan = Self { supabase: SupabaseFolder::at(&parent(folder)), ..Self::default() };
        let count = crate::report::count(files.len(), "file");
        plan.assumptions
            .push(format!("{count} of {} ran in the order of {tool}.", folder.display()));
        let roles = parent(folder).join("roles.sql");
        if plan.supabase.is_some() && roles.is_file() {
            plan.run(&roles, true)?;
        }
        match (tool, list) {
            (Tool::Liquibase, Some(changelog)) => liquibase::add(changelog, options, &mut plan)?,
            (Tool::Graphile, _) => graphile::add(&migrations, options, &mut plan)?,
            (Tool::Flyway, _) => flyway::add(&migrations, &mut plan)?,
            _ => files
                .iter()
                .try_for_each(|file| plan.run_with(file, tool.uses_transactions(), options))?,
        }

        match (tool, list, plan.supabase.clone()) {
            (Tool::Sqitch, Some(list), _) => plan.variables = sqitch::variables(list),
            (Tool::Supabase, _, Some(supabase)) => supabase.add_seeds(&mut plan)?,
            _ => {}
        }

        let code = programs::code_migrations(folder);
        if !code.is_empty() {
            plan.assumptions.push(format!(
                "The SQL is not the whole schema: {} of the migrations are programs, which did not run. Run them all with --migrate.",
                code.len()
            ));
        }
        code.iter().for_each(|file| plan.leave(file, 1, "this migration is not SQL"));
        if !unused.is_empty() {
            let unused = listed(unused);
            plan.assumptions
                .push(format!("These are not among its migrations, and did not run: {unused}."));
        }
        // A tool's own rules say what it leaves out. But with no tool, or with one that generates
        // its files, the rest is often applied some other way.
        if matches!(tool, Tool::Plain | Tool::Drizzle | Tool::Prisma) {
            for file in unused.chunks(1).filter(|file| Outline::of_files(file).sets_access) {
                let why = "this file has a policy or a grant, but its place in the order is unknown; name it as a source";
                plan.leave(&file[0], 1, why);
            }
        }
        plan.tools.push(*tool);
        plan.migrations = Some(migrations);
        Ok(plan)
    }

    /// The files of Supabase's declarative schema, if those are not what runs.
    pub(super) fn declared(&self) -> Result<Option<Self>> {
        let Some(supabase) = &self.supabase else { return Ok(None) };
        if supabase.schemas.is_empty() || !self.tools.contains(&Tool::Supabase) {
            return Ok(None);
        }
        Self::of_declared(supabase).map(Some)
    }

    fn of_declared(supabase: &SupabaseFolder) -> Result<Self> {
        let mut plan = Self { supabase: Some(supabase.clone()), ..Self::default() };
        let roles = [supabase.folder.join("roles.sql")];
        for file in roles.iter().filter(|file| file.is_file()).chain(&supabase.schemas) {
            plan.run(file, true)?;
        }
        Ok(plan)
    }
}
