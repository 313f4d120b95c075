//! `partywall posture`

mod targets;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use partywall_posture::{Day, Declaration, Posture, Record};

use self::targets::TargetArgs;
use crate::{output, status::Status};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Probe a database and a running service, and draft a declaration from the results
    Assess {
        /// A declaration to take probe settings, choke points and reviews from
        file: Option<PathBuf>,
        #[command(flatten)]
        run: Run,
    },
    /// Run the probes, and fail if the declaration claims more than they show
    Guard {
        #[command(flatten)]
        declared: Declared,
        /// How to print the verdict
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        format: Format,
        #[command(flatten)]
        run: Run,
    },
    /// Show each level with its evidence, the threats, and what a leaked credential can reach
    Report {
        #[command(flatten)]
        declared: Declared,
        /// How to print the report
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        format: Format,
        /// Read this evidence record instead of running the probes
        #[arg(long, value_name = "FILE", conflicts_with = "record")]
        evidence: Option<PathBuf>,
        #[command(flatten)]
        run: Run,
    },
    /// Print the JSON Schema of tenancy.yaml
    Schema,
}

#[derive(clap::Args)]
pub(crate) struct Declared {
    /// The declaration
    #[arg(default_value = "tenancy.yaml")]
    file: PathBuf,
    /// Its previous revision, which tells a downgrade from a regression
    #[arg(long, value_name = "FILE")]
    previous: Option<PathBuf>,
    /// Take the previous revision from this git commit or branch
    #[arg(long, value_name = "REF", conflicts_with = "previous")]
    base: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Run {
    /// Save the evidence record here. `estate` looks for tenancy.evidence.json beside tenancy.yaml
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    clock: Clock,
    #[command(flatten)]
    targets: TargetArgs,
}

#[derive(clap::Args)]
pub(crate) struct Clock {
    /// Evaluate dates as of this day [default: today in UTC]
    #[arg(long, value_name = "YYYY-MM-DD")]
    today: Option<Day>,
}

impl Clock {
    pub(crate) fn today(&self) -> Day {
        self.today.unwrap_or_else(|| Day::of(Timestamp::now()))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Html,
}

pub(crate) async fn run(command: Command) -> Result<Status> {
    let (declared, format, evidence, run, text): (_, _, _, _, fn(&Posture) -> String) =
        match command {
            Command::Guard { declared, format, run } => {
                (declared, format, None, run, Posture::to_verdict_text)
            }
            Command::Report { declared, format, evidence, run } => {
                (declared, format, evidence, run, Posture::to_text)
            }
            Command::Assess { file, run } => return assess(file.as_deref(), run).await,
            Command::Schema => {
                return output::print(&output::json(&Declaration::schema())?)
                    .map(|()| Status::Holds);
            }
        };
    let (declaration, previous) = (Declaration::read(&declared.file)?, declared.previous()?);
    let today = run.clock.today();
    let record = match evidence {
        Some(file) => Record::read(&file)?,
        None => run.gather(&declaration, Some(&declared.file)).await?,
    };
    let posture = Posture::judge(&declaration, &record, previous.as_ref(), today);
    output::print(&match format {
        Format::Text => text(&posture),
        Format::Json => output::json(&posture)?,
        Format::Html => posture.to_html(),
    })?;
    Ok(if posture.conformant { Status::Holds } else { Status::Fails })
}

async fn assess(file: Option<&Path>, run: Run) -> Result<Status> {
    ensure!(
        run.targets.names_any(),
        "there is nothing to probe: give --database-url, --url or both"
    );
    let (known, today) =
        (file.map(Declaration::read).transpose()?.unwrap_or_default(), run.clock.today());
    let record = run.gather(&known, file).await?;
    output::print(&partywall_posture::draft(&known, &record, today)).map(|()| Status::Holds)
}

impl Run {
    async fn gather(self, declaration: &Declaration, file: Option<&Path>) -> Result<Record> {
        let now = match self.clock.today {
            Some(day) => jiff::tz::TimeZone::UTC.to_timestamp(day.0.at(0, 0, 0, 0))?,
            None => Timestamp::from_second(Timestamp::now().as_second())?,
        };
        ensure!(
            self.record.is_none() || now <= Timestamp::now(),
            "--record cannot take a --today in the future, since a record says when its probes ran"
        );
        let record =
            partywall_posture::gather(declaration, &self.targets.resolve(file)?, now).await?;
        if let Some(file) = &self.record {
            std::fs::write(file, output::json(&record)?)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(record)
    }
}

impl Declared {
    /// `None` too if the commit has no such file, as when the declaration is new.
    fn previous(&self) -> Result<Option<Declaration>> {
        let Some(base) = &self.base else {
            return self.previous.as_deref().map(Declaration::read).transpose();
        };
        let file = std::path::absolute(&self.file)?;
        let (folder, name) =
            file.parent().zip(file.file_name()).context("the declaration is not a file")?;
        let git = |args: &[&str]| -> Result<Option<String>> {
            // A hook's GIT_DIR would make `folder` the top of the working tree.
            let output = std::process::Command::new("git")
                .current_dir(folder)
                .env_remove("GIT_DIR")
                .args(args)
                .output();
            let output = output.context("cannot run git")?;
            Ok(output.status.success().then(|| String::from_utf8(output.stdout)).transpose()?)
        };
        let commit =
            git(&["rev-parse", "--verify", "--end-of-options", &format!("{base}^{{commit}}")])?;
        let commit = commit
            .with_context(|| format!("{base} is not a commit of the declaration's repository"))?;
        let text = git(&["cat-file", "blob", &format!("{}:./{}", commit.trim(), name.display())])?;
        text.map(|text| Declaration::parse(&text, &format!("{base}:{}", self.file.display())))
            .transpose()
    }
}
