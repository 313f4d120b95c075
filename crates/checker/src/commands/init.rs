//! `partywall init`

use std::{
    io::{IsTerminal, stderr, stdin},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use partywall_check::{Config, Draft, Question, Reply, printable};

use super::model_args::{self, ModelArgs};
use crate::{output, status::Status};

#[derive(clap::Args)]
#[command(mut_arg("config", |arg| arg.help("Write or add to this file, instead of the nearest partywall.toml or a new one here")))]
pub struct Args {
    /// A PostgreSQL URL, a SQL file or dump, a migrations folder, a project or a snapshot
    /// [default: the source in partywall.toml, or else .]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    #[command(flatten)]
    model: ModelArgs,
}

pub(crate) async fn run(args: Args) -> Result<Status> {
    let found = || Config::find(args.sources.first().map(String::as_str));
    let file =
        args.model.named_file().or_else(found).unwrap_or_else(|| PathBuf::from(Config::NAME));
    let existing = Some(file.as_path()).filter(|file| file.exists());
    let config = args.model.over(existing.map(Config::read).transpose()?.unwrap_or_default());
    let sources = model_args::sources(args.sources, &config).unwrap_or_else(|_| vec![".".into()]);
    let saved: Vec<_> = sources.iter().filter_map(|source| relative(source, &file)).collect();
    let mut draft = Draft::new(&sources, (existing, &saved), &config, output::now().date()).await?;

    let (is_asking, mut open) = (stdin().is_terminal() && stderr().is_terminal(), 0);
    for question in std::mem::take(&mut draft.questions) {
        let (replies, reason) = match is_asking {
            true => {
                tokio::task::spawn_blocking({
                    let question = question.clone();
                    move || ask(&question)
                })
                .await??
            }
            false => (vec![Reply::Later; question.subjects().len()], None),
        };
        open += usize::from(replies.contains(&Reply::Later));
        draft.answer(&question, &replies, reason.as_deref());
        // Ctrl-C at the next question must not lose this answer.
        if is_asking {
            save(&draft, &file)?;
        }
    }
    save(&draft, &file)?;
    match open {
        0 => eprintln!("wrote {}; read it over, then run `partywall check`", file.display()),
        _ => eprintln!(
            "wrote {}, with the open questions ({open}) as comments at its end; answer them, then run `partywall check`",
            file.display()
        ),
    }
    Ok(Status::Holds)
}

fn save(draft: &Draft, file: &Path) -> Result<()> {
    std::fs::write(file, draft.text(file)?)
        .with_context(|| format!("cannot write {}", file.display()))
}

/// A reply for each subject, and the reason for a yes if one was typed.
fn ask(question: &Question) -> Result<(Vec<Reply>, Option<String>)> {
    let subjects = question.subjects().len();
    eprintln!("\n{}", printable(&question.text));
    let replies = match choose("", subjects > 1)? {
        Some(reply) => vec![reply; subjects],
        None => {
            let each =
                question.subjects().map(|own| choose(&format!("{} ", printable(own)), false));
            each.map(|reply| Ok(reply?.unwrap_or(Reply::Later))).collect::<Result<_>>()?
        }
    };
    let reason = match replies.contains(&Reply::Yes) {
        // A lone letter is one keystroke too many for the question before.
        true => Some(prompt("Why? (Enter for a standard reason)")?).filter(|own| own.len() > 1),
        false => None,
    };
    Ok((replies, reason))
}

/// `None` asks for each subject on its own.
fn choose(about: &str, has_several: bool) -> Result<Option<Reply>> {
    let each = if has_several { "[e]ach on its own, " } else { "" };
    loop {
        match &*prompt(&format!("{about}[y]es, [n]o, {each}or Enter for later:"))?.to_lowercase() {
            "y" | "yes" => return Ok(Some(Reply::Yes)),
            "n" | "no" => return Ok(Some(Reply::No)),
            "" | "later" => return Ok(Some(Reply::Later)),
            "e" | "each" if has_several => return Ok(None),
            _ => {}
        }
    }
}

fn prompt(text: &str) -> Result<String> {
    eprint!("  {text} ");
    let mut line = String::new();
    stdin().read_line(&mut line).context("cannot read the answer")?;
    Ok(line.trim().to_owned())
}

/// The source as seen from `file`. A URL, which may hold a password, has no such path.
fn relative(source: &str, file: &Path) -> Option<String> {
    let folder = std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?;
    let source = Path::new(source).canonicalize().ok()?;
    let path = source.strip_prefix(folder).unwrap_or(&source).to_str()?;
    Some(if path.is_empty() { "." } else { path }.to_owned())
}
