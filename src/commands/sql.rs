//! `afterimage sql`: one query, or a prompt.

use std::io::{IsTerminal, Write, stdout};
use std::time::Instant;

use afterimage_query::{Format, QueryError, Service};
use afterimage_sql::{PushQuery, split_statements};
use futures::TryStreamExt;
use rustyline::error::ReadlineError;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use tokio::runtime::Runtime;

use crate::commands::cluster::Client;
use crate::globals::Globals;
use crate::outcome::Outcome;
use crate::sql_text;

const HISTORY_FILE: &str = ".afterimage_history";

#[derive(clap::Args)]
pub struct Args {
    /// Without one, statements are read from a prompt or from standard input
    #[arg(allow_hyphen_values = true, value_parser = not_a_flag)]
    query: Option<String>,
    /// table, json (one object a line) or csv
    #[arg(long, env = "AFTERIMAGE_FORMAT", default_value = "table")]
    format: Format,
    #[command(flatten)]
    cluster: Client,
}

/// SQL may begin with a comment, but is then longer than one line.
fn not_a_flag(text: &str) -> Result<String, &'static str> {
    if text.starts_with('-') && !text.contains('\n') { Err("there is no such flag") } else { Ok(text.to_owned()) }
}

pub fn run(args: &Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let (service, runtime) = (globals.query_service()?.with_cluster(args.cluster.open()?), Runtime::new()?);
    let script = match &args.query {
        Some(query) => query.clone(),
        None if std::io::stdin().is_terminal() => return prompt(&service, &runtime, args.format),
        None => sql_text::read(Ok(std::io::stdin()), "standard input")?,
    };
    let (statements, rest) = statements_of(&script);
    for statement in statements.into_iter().chain(rest) {
        runtime.block_on(print(&service, statement, args.format))?;
    }
    Ok(Outcome::Done)
}

pub async fn print(service: &Service, statement: &str, format: Format) -> Result<(), QueryError> {
    let Some(push) = PushQuery::parse(statement)? else {
        return service.query(statement, &[]).await?.write(format, stdout()).await;
    };
    let mut pieces = service.follow(push, format).await?;
    while let Some(piece) = pieces.try_next().await? {
        stdout().write_all(&piece)?;
    }
    Ok(())
}

/// A push query stays together with the settings before it.
fn statements_of(text: &str) -> (Vec<&str>, Option<&str>) {
    if matches!(PushQuery::parse(text), Ok(Some(_))) { (vec![text], None) } else { split_statements(text) }
}

fn prompt(service: &Service, runtime: &Runtime, format: Format) -> anyhow::Result<Outcome> {
    let mut editor = rustyline::Editor::<UntilSemicolon, _>::new()?;
    editor.set_helper(Some(UntilSemicolon));
    // The prompt works as well without a history that can be read or kept.
    let history = std::env::home_dir().unwrap_or_default().join(HISTORY_FILE);
    _ = editor.load_history(&history);
    eprintln!("End a statement with a semicolon. SHOW TABLES; lists the tables. Ctrl-C cancels, and Ctrl-D leaves.");
    loop {
        let text = match editor.readline("afterimage> ") {
            Ok(text) if !is_exit(&text) => text,
            Ok(_) | Err(ReadlineError::Eof) => return Ok(Outcome::Done),
            Err(ReadlineError::Interrupted) => continue,
            Err(error) => return Err(error.into()),
        };
        editor.add_history_entry(&text)?;
        _ = editor.append_history(&history);
        for statement in statements_of(&text).0 {
            let started = Instant::now();
            let ran = runtime.block_on(async {
                tokio::select! {
                    ran = print(service, statement, format) => ran,
                    _ = tokio::signal::ctrl_c() => Err(QueryError::Failed("cancelled".to_owned())),
                }
            });
            if let Err(error) = ran {
                eprintln!("error: {:#}", anyhow::Error::from(error));
                break;
            }
            eprintln!("({:.1?})", started.elapsed());
        }
    }
}

fn is_exit(text: &str) -> bool {
    matches!(text.trim().trim_end_matches(';'), "exit" | "quit" | "\\q")
}

/// Makes Enter start a new line until the statement is complete.
struct UntilSemicolon;

impl Validator for UntilSemicolon {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_complete = is_exit(context.input()) || split_statements(context.input()).1.is_none();
        Ok(if is_complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl rustyline::completion::Completer for UntilSemicolon {
    type Candidate = String;
}

impl rustyline::hint::Hinter for UntilSemicolon {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for UntilSemicolon {}

impl rustyline::Helper for UntilSemicolon {}
