//! Migrations that are programs: which tool runs them, and the command that does. Nothing here runs one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;

use super::paths::{
    above, entries, files_below, has_extension, name_of, parent, shell_path, shell_word,
};
use crate::source::script::{Pattern, pattern, read_text};

/// Languages that migrations are also written in.
const CODE: &[&str] =
    &["go", "js", "mjs", "cjs", "ts", "py", "rb", "java", "kt", "rs", "exs", "php", "cs", "sh"];
const PACKAGE_DEPTH: usize = 12;
/// For an `alembic.ini` that names a database, which `alembic upgrade head` would migrate.
const ALEMBIC_ELSEWHERE: &str = r#"python -c "import os, alembic.command, alembic.config; c = alembic.config.Config(\"alembic.ini\"); c.set_main_option(\"sqlalchemy.url\", os.environ[\"DATABASE_URL\"]); alembic.command.upgrade(c, \"heads\")""#;
const EF_CONNECTION: &str =
    r#""Host=$PGHOST;Port=$PGPORT;Database=$PGDATABASE;Username=$PGUSER;Password=$PGPASSWORD""#;

static VARIABLE: Pattern = LazyLock::new(|| {
    pattern(
        r#"(?:\b(?:env|ENV|environ|getenv|get_env|config)(?:\.\w+)?[(\[]\s*["']|\benv\.)([A-Z][A-Z0-9_]+)"#,
    )
});
static FIXED_URL: Pattern = LazyLock::new(|| pattern(r"(?m)^sqlalchemy\.url\s*=\s*postgres"));

/// A tool whose migrations only it can run.
#[derive(Clone)]
pub(super) struct Program {
    pub tool: &'static str,
    /// Where the command runs.
    pub folder: PathBuf,
    command: String,
}

impl Program {
    /// The tool behind `files`, which are the programs in `folder`.
    pub(super) fn behind(folder: &Path, files: &[PathBuf]) -> Option<Self> {
        let sample = files.iter().take(3).filter_map(|file| read_text(file).ok()).join("\n");
        let is_in = |extensions: &[&str]| files.iter().any(|file| has_extension(file, extensions));
        let nearest = |starts: &[&str]| {
            let is_wanted =
                |file: &PathBuf| starts.iter().any(|own| name_of(file).starts_with(own));
            above(folder).find_map(|own| entries(&own).ok()?.into_iter().find(is_wanted))
        };
        let home =
            |starts: &[&str]| nearest(starts).map_or_else(|| parent(folder), |it| parent(&it));
        let program = |tool, folder: PathBuf, command: &str, settings: Vec<PathBuf>| {
            Some(Self { tool, folder, command: assignments(&settings) + command })
        };
        let script = parent(folder).join("env.py");
        if is_in(&["py"]) && (script.is_file() || sample.contains("alembic")) {
            let home = home(&["alembic.ini"]);
            let is_fixed = read_text(&home.join("alembic.ini"))
                .is_ok_and(|it| FIXED_URL.is_match(&it))
                && read_text(&script).is_ok_and(|text| {
                    text.contains("engine_from_config") && !text.contains("set_main_option")
                });
            let command = if is_fixed { ALEMBIC_ELSEWHERE } else { "alembic upgrade head" };
            program("Alembic", home, command, vec![script])
        } else if is_in(&["py"]) && (nearest(&["manage.py"]).is_some() || sample.contains("django"))
        {
            let home = home(&["manage.py"]);
            let is_settings = |file: &PathBuf| {
                has_extension(file, &["py"]) && file.to_string_lossy().contains("settings")
                    || name_of(&parent(file)) == "django"
            };
            let settings = files_below(&home, 2).into_iter().filter(is_settings).collect();
            program("Django", home, "python manage.py migrate", settings)
        } else if is_in(&["rb"]) {
            let home = home(&["gemfile"]);
            let settings = vec![home.join("config/database.yml")];
            program("Rails", home, "bin/rails db:migrate", settings)
        } else if is_in(&["exs"]) {
            let home = home(&["mix.exs"]);
            let settings = files_below(&home.join("config"), 0);
            program("Ecto", home, "mix ecto.migrate", settings)
        } else if is_in(&["cs"]) {
            let command = format!("dotnet ef database update --connection {EF_CONNECTION}");
            let has_project = |own: &PathBuf| {
                files_below(own, 0).iter().any(|file| has_extension(file, &["csproj"]))
            };
            let home = above(folder).find(has_project).unwrap_or_else(|| parent(folder));
            program("EF Core", home, &command, Vec::new())
        } else if is_in(&["php"]) {
            program(
                "Laravel",
                parent(&nearest(&["artisan"])?),
                "php artisan migrate --force",
                Vec::new(),
            )
        } else if !is_in(&["js", "mjs", "cjs", "ts"]) {
            None
        } else if sample.contains("MigrationInterface") || sample.contains("queryRunner") {
            let home = home(&["package.json"]);
            let is_source = |file: &PathBuf| {
                let name = name_of(file).replace(['-', '_', '.'], "");
                ["datasource", "ormconfig", "typeormconfig"].iter().any(|own| name.contains(own))
            };
            let source = files_below(&home, 3).into_iter().find(is_source);
            let source = source.unwrap_or_else(|| home.join("src/data-source.ts"));
            let runner = if is_in(&["ts"]) { "typeorm-ts-node-commonjs" } else { "typeorm" };
            let within = shell_path(source.strip_prefix(&home).unwrap_or(&source));
            program(
                "TypeORM",
                home,
                &format!("npx {runner} migration:run -d {within}"),
                vec![source],
            )
        } else if sample.contains("queryInterface") {
            let command = r#"npx sequelize-cli db:migrate --url "$DATABASE_URL""#;
            program("Sequelize", home(&["package.json"]), command, Vec::new())
        } else if sample.contains("pgm") {
            program(
                "node-pg-migrate",
                home(&["package.json"]),
                "npx node-pg-migrate up",
                Vec::new(),
            )
        } else if sample.contains("@mikro-orm") {
            let settings = nearest(&["mikro-orm.config"]).into_iter().collect();
            program("MikroORM", home(&["package.json"]), "npx mikro-orm migration:up", settings)
        } else if let Some(settings) = nearest(&["knexfile."]) {
            program("Knex", parent(&settings), "npx knex migrate:latest", vec![settings])
        } else if sample.contains("knex") {
            let home = home(&["package.json"]);
            let within = shell_path(folder.strip_prefix(&home).unwrap_or(folder));
            let command = format!(
                r#"npx knex migrate:latest --client pg --connection "$DATABASE_URL" --migrations-directory {within}"#
            );
            program("Knex", home, &command, Vec::new())
        } else {
            None
        }
    }

    /// The tool that builds a schema straight from `file`.
    pub(super) fn of_model(file: &Path) -> Option<Self> {
        let folder = parent(file);
        let (tool, command) = if is_drizzle_config(file) {
            return Some(drizzle(file));
        } else if name_of(file) == "schema.prisma" {
            let schema = shell_path(
                &Path::new(folder.canonicalize().ok()?.file_name()?).join("schema.prisma"),
            );
            ("Prisma", assignments(&[file.to_owned()]) + "npx prisma db push --schema " + &schema)
        } else if has_extension(file, &["hcl"])
            && read_text(file).ok()?.lines().any(|own| own.starts_with("table \""))
        {
            let schema = shell_word(&format!(
                "file://{}",
                folder.canonicalize().ok()?.file_name()?.display()
            ));
            (
                "Atlas",
                format!(
                    r#"atlas schema apply --url "$DATABASE_URL?sslmode=disable" --to {schema} --auto-approve"#
                ),
            )
        } else {
            return None;
        };
        Some(Self { tool, folder: parent(&folder), command })
    }

    /// The line to run, with the sources of SQL that follow the migrations.
    pub(super) fn line(&self, then: &[PathBuf]) -> String {
        let sources = [&self.folder].into_iter().chain(then).map(|path| shell_path(path)).join(" ");
        format!("partywall check {sources} --migrate {}", shell_word(&self.command))
    }
}

pub(super) fn drizzle_push(migrations: &Path) -> String {
    let config =
        above(migrations).flat_map(|own| files_below(&own, 0)).find(|file| is_drizzle_config(file));
    drizzle(config.as_deref().unwrap_or(migrations)).line(&[])
}

fn is_drizzle_config(file: &Path) -> bool {
    file.file_stem().is_some_and(|stem| stem == "drizzle.config")
}

fn drizzle(config: &Path) -> Program {
    let command = assignments(&[config.to_owned()]) + "npx drizzle-kit push --force";
    Program { tool: "Drizzle", folder: parent(config), command }
}

/// Points the variables from which `settings` take their connection at the scratch database.
fn assignments(settings: &[PathBuf]) -> String {
    let text = settings.iter().filter_map(|file| read_text(file).ok()).join("\n");
    let names = VARIABLE.captures_iter(&text).map(|found| found[1].to_owned()).unique();
    let own = names.filter(|name| !crate::source::migrate::always_sets(name));
    own.filter_map(|name| {
        let ours = crate::source::migrate::counterpart(&name)?;
        Some(format!("{name}=\"${ours}\" "))
    })
    .collect()
}

/// The digits that a migration's name starts with.
pub(super) fn version_of(file: &Path) -> String {
    name_of(file).trim_start_matches('v').chars().take_while(char::is_ascii_digit).collect()
}

/// Programs named like migrations: `20240101_backfill.go`, `V2__Backfill.java`.
pub(super) fn code_migrations(folder: &Path) -> Vec<PathBuf> {
    // Alembic names a revision by a hash.
    let is_alembic = name_of(folder) == "versions" && parent(folder).join("env.py").is_file();
    let is_migration = |path: &PathBuf| {
        let name = name_of(path);
        let is_named = !version_of(path).is_empty()
            || (is_alembic && name != "__init__.py")
            || name.starts_with("migration2");
        is_named && has_extension(path, CODE) && !name.ends_with("_test.go")
    };
    // Flyway keeps those in Java apart from the resources, in any package that it is told of.
    let place = folder.canonicalize().unwrap_or_default().to_string_lossy().into_owned();
    let module = place.rsplit_once("/resources/").filter(|(_, within)| within.contains("migrat"));
    let twins = module.into_iter().flat_map(|(module, _)| {
        ["java", "kotlin"]
            .map(|language| files_below(&Path::new(module).join(language), PACKAGE_DEPTH))
    });
    let twins = twins.flatten().filter(|path| name_of(path).contains("__"));
    files_below(folder, 0).into_iter().chain(twins).filter(is_migration).collect()
}
