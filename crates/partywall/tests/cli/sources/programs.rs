//! Migrations that are programs: the line that is printed, and `--migrate`.

use super::{Project, Snapshot};
use crate::support::{finish, node_modules};

const POLICY: &str = "CREATE POLICY own ON notes USING (tenant_id = current_setting('app.tenant'))";

/// Takes the line from the refusal, and runs it.
#[track_caller]
fn loads_by_the_printed_line(tool: &str, files: &[(&str, &str)]) {
    let project = Project::of(files);
    let message = project.refusal(".");
    assert!(message.contains(tool), "{message}");
    let loaded = project.load_by(message.lines().nth(1).unwrap().trim());
    assert_eq!(loaded.each("notes", "policies", "name"), ["own"]);
}

#[test]
fn alembic_is_steered_away_from_the_database_that_its_settings_name() {
    let environment = "from alembic import context\nfrom sqlalchemy import engine_from_config\n\
        with engine_from_config(context.config.get_section('alembic')).begin() as connection:\n    \
        context.configure(connection=connection)\n    context.run_migrations()\n";
    let revision = format!(
        "from alembic import op\nimport sqlalchemy as sa\nrevision, down_revision = 'ab12', None\ndef upgrade():\n    \
         op.create_table('notes', sa.Column('tenant_id', sa.Text))\n    op.execute(\"{POLICY}\")\n"
    );
    loads_by_the_printed_line(
        "Alembic",
        &[
            (
                "api/alembic.ini",
                "[alembic]\nscript_location = alembic\nsqlalchemy.url = postgresql+absent:///real\n",
            ),
            ("api/alembic/env.py", environment),
            ("api/alembic/versions/ab12_notes.py", &revision),
        ],
    );
}

#[test]
fn django_gets_its_own_variables_set() {
    let manage = "import os, sys\nfrom django.core.management import execute_from_command_line\n\
        os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'\nexecute_from_command_line(sys.argv)\n";
    let settings = "import os\nINSTALLED_APPS = ['shop']\n\
        DATABASES = {'default': {'ENGINE': 'django.db.backends.postgresql', 'NAME': os.environ['SHOP_DB_NAME']}}\n";
    let migration = format!(
        "from django.db import migrations, models\nclass Migration(migrations.Migration):\n    operations = [\
         migrations.CreateModel('Note', [('tenant_id', models.TextField(primary_key=True))], {{'db_table': 'notes'}}), \
         migrations.RunSQL(\"{POLICY}\")]\n"
    );
    loads_by_the_printed_line(
        "Django",
        &[
            ("manage.py", manage),
            ("settings.py", settings),
            ("shop/migrations/__init__.py", ""),
            ("shop/migrations/0001_initial.py", &migration),
        ],
    );
}

#[test]
fn knex_runs_and_sql_kept_beside_it_follows() {
    let migration = "exports.up = knex => knex.schema.createTable('notes', t => t.text('tenant_id'));\nexports.down = () => {};";
    let project = Project::of(&[
        ("package.json", "{}"),
        ("knexfile.js", "module.exports = {client: 'pg', connection: process.env.DATABASE_URL};"),
        ("migrations/20240101_notes.js", migration),
        ("policies.sql", POLICY),
    ]);
    let modules = node_modules("knex");
    std::os::unix::fs::symlink(modules, project.path("node_modules")).unwrap();
    let line = "partywall check . ./policies.sql --migrate 'npx knex migrate:latest'";
    assert!(project.refusal(".").contains(line), "{}", project.refusal("."));
    assert_eq!(project.load_by(line).each("notes", "policies", "name"), ["own"]);
}

#[test]
fn other_tools_get_their_line_and_nothing_is_run() {
    for (files, line) in [
        (["app/mix.exs", "app/priv/repo/migrations/1_t.exs"], "./app --migrate 'mix ecto.migrate'"),
        (
            ["package.json", "prisma/schema.prisma"],
            ". --migrate 'npx prisma db push --schema prisma/schema.prisma'",
        ),
        (["Gemfile", "db/migrate_primary/1_t.rb"], ". --migrate 'bin/rails db:migrate'"),
        (
            ["Api/Api.csproj", "Api/Migrations/1_T.cs"],
            "./Api --migrate 'dotnet ef database update --connection",
        ),
        (["src/data-source.ts", "src/migrations/1-T.ts"], "migration:run -d"),
    ] {
        let message = Project::of(&files.map(|file| (file, "MigrationInterface"))).refusal(".");
        assert!(message.contains(line), "{message}");
    }
}

#[test]
fn the_command_inherits_nothing_that_names_another_database() {
    let project = Project::of(&[]);
    let create = "import psycopg; psycopg.connect(autocommit=True).execute('CREATE TABLE t ()')";
    let mut command = project.command(&[
        "snapshot",
        ".",
        "--migrate",
        &format!("env > seen; python3 -c \"{create}\""),
    ]);
    for name in ["PGHOST", "PGHOSTADDR", "PGSERVICE", "PGPASSWORD", "DB_HOST", "SHOP_DB_NAME"] {
        command.env(name, "/the-real-one");
    }
    for name in ["DATABASE_URL", "ANY_NAME"] {
        command.env(name, "postgres:///the-real-one");
    }
    assert_eq!(Snapshot::of(&finish(command.env("KEPT", "yes"))).tables(), ["t"]);
    let seen = std::fs::read_to_string(project.path("seen")).unwrap();
    assert!(seen.contains("KEPT=yes") && !seen.contains("the-real-one"));
}

#[test]
fn a_command_that_fails_or_builds_nothing_gives_no_verdict() {
    let project = Project::of(&[("t.sql", "CREATE TABLE t (tenant_id text);")]);
    for (command, words) in
        [("echo done", "left the scratch database empty"), ("exit 7", "exit status: 7")]
    {
        let finished = finish(&mut project.command(&["check", "t.sql", ".", "--migrate", command]));
        assert!(
            finished.status == 2 && finished.stdout.is_empty() && finished.stderr.contains(words),
            "{finished:?}"
        );
    }
}

#[test]
fn a_command_that_goes_past_an_error_proves_nothing() {
    let script = "import sys, psycopg\nconnection = psycopg.connect(autocommit=True)\n\
        for sql in sys.argv[1:]:\n    try: connection.execute(sql)\n    except psycopg.Error: pass\n";
    let schema = format!(
        "CREATE TABLE notes (tenant_id text); ALTER TABLE notes ENABLE ROW LEVEL SECURITY; {POLICY};
         CREATE ROLE app LOGIN; GRANT SELECT ON notes TO app;"
    );
    let project = Project::of(&[("run.py", script), ("schema", &schema)]);
    for (statements, status) in [
        ("'SELECT version FROM schema_migrations' 'CREATE SCHEMA public'", 0),
        ("'CREATE ROLE app'", 0),
        ("; cat absent.sql | cat", 3),
        ("'CREATE POLICY open ON notes TO app, absent USING (true)'", 3),
        ("BEGIN 'CREATE POLICY open ON notes USING (true)' 'CREATE SCHEMA public' COMMIT", 3),
    ] {
        let command = format!("python3 run.py \"$(cat schema)\" {statements}");
        let finished = finish(&mut project.command(&["check", ".", "--migrate", &command]));
        assert_eq!(finished.status, status, "{finished:?}");
        assert_eq!(finished.stdout.contains("went on after 1 statement failed"), status == 3);
    }
}
