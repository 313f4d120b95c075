//! The noisy-neighbour probe: the service uses its whole allowance, and a neighbour must still get its own.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use partywall_store::{Endpoint, Error};
use tokio_postgres::{Client, error::SqlState};

use crate::{evidence::Seen, words::count};

/// The most connections that the probe opens for either side.
const MOST_CONNECTIONS: i32 = 200;
const PAUSE: Duration = Duration::from_millis(20);

/// The lower of the role's and the database's connection limits, and the server's ordinary slots.
const ALLOWANCE: &str = "
    SELECT least(nullif(r.rolconnlimit, -1), nullif(d.datconnlimit, -1)), r.rolsuper,
           current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
    FROM pg_catalog.pg_roles r, pg_catalog.pg_database d
    WHERE r.rolname = session_user AND d.datname = current_database()";

/// Keeps one core busy until the statement's time is up, without memory or temporary files.
const SPIN: &str = "SELECT count(*) FROM (SELECT generate_series(1, 1000000000000)) numbers";

pub(super) async fn run(
    own: &Endpoint,
    neighbour: &Endpoint,
    time: Duration,
    budget_ms: u32,
) -> Result<Seen> {
    let (mut ours, mut theirs) = (vec![own.connect().await?], vec![neighbour.connect().await?]);
    let ((limit, slots), (their_limit, _)) =
        (allowance(&ours[0]).await?, allowance(&theirs[0]).await?);
    // An allowance that could fill the server fails as it stands, and is not put to the test.
    let Some(limit) = limit else {
        return Ok(Seen::failed(
            "the service has no connection limit, so it can take all of the server's connections",
        ));
    };
    let needed = their_limit.unwrap_or(1).min(MOST_CONNECTIONS);
    if limit.saturating_add(needed) > slots {
        return Ok(Seen::failed(format!(
            "connection limits of {limit} and {needed} exceed the server's {slots} slots"
        )));
    }
    ensure!(
        limit <= MOST_CONNECTIONS,
        "the probe opens at most {MOST_CONNECTIONS} connections, and the service's limit is {limit}"
    );

    if fill(own, &mut ours, limit + 1).await?.is_none() {
        return Ok(Seen::failed(format!("the service got more than its {limit} connections")));
    }
    let spin = format!(
        "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; {SPIN}",
        time.as_millis().max(1)
    );
    let noise = join_all(ours.iter().map(|client| client.batch_execute(&spin)));
    let measure = async {
        let (until, mut slowest) = (Instant::now() + time, Duration::ZERO);
        let refusal = fill(neighbour, &mut theirs, needed).await?;
        for client in theirs.iter().cycle() {
            let start = Instant::now();
            client.batch_execute("SELECT count(*) FROM pg_catalog.pg_class").await?;
            slowest = slowest.max(start.elapsed());
            if Instant::now() >= until {
                break;
            }
            tokio::time::sleep(PAUSE).await;
        }
        anyhow::Ok((refusal, slowest.as_micros().div_ceil(1000)))
    };
    let (ends, measured) = tokio::join!(noise, measure);
    let is_timed_out = |end: &Result<(), tokio_postgres::Error>| {
        end.as_ref().is_err_and(|error| error.code() == Some(&SqlState::QUERY_CANCELED))
    };
    ensure!(ends.iter().all(is_timed_out), "the load test ended early");
    let (refusal, slowest) = measured?;

    let mut faults = Vec::new();
    if refusal == Some(Full::Server) {
        faults.push(format!("the neighbour got only {} of its {needed} connections", theirs.len()));
    }
    if slowest > budget_ms.into() {
        faults.push(format!(
            "a neighbour's query took {slowest} ms, over its budget of {budget_ms} ms"
        ));
    }
    let (busy, got) = (count(ours.len(), "connection"), theirs.len());
    Ok(Seen::unless(
        faults,
        format!(
            "with {busy} busy, the neighbour opened {got} and its slowest query took {slowest} ms of {budget_ms}"
        ),
    ))
}

async fn allowance(client: &Client) -> Result<(Option<i32>, i32)> {
    let row = client.query_one(ALLOWANCE, &[]).await?;
    Ok((row.get::<_, Option<i32>>(0).filter(|_| !row.get::<_, bool>(1)), row.get(2)))
}

#[derive(PartialEq, Eq)]
enum Full {
    Allowance,
    Server,
}

/// Opens connections until there are `wanted`, or says what was full.
async fn fill(endpoint: &Endpoint, clients: &mut Vec<Client>, wanted: i32) -> Result<Option<Full>> {
    while clients.len() < usize::try_from(wanted)? {
        match endpoint.connect().await {
            Ok(client) => clients.push(client),
            Err(Error::Connect { source, .. })
                if source.code() == Some(&SqlState::TOO_MANY_CONNECTIONS) =>
            {
                // Both have one code. The message may be translated, but only an allowance's names its holder.
                let message = source.as_db_error().map_or("", |error| error.message());
                let holders = [endpoint.config().get_user(), endpoint.config().get_dbname()];
                let is_named = holders
                    .into_iter()
                    .flatten()
                    .any(|name| message.contains(&format!("\"{name}\"")));
                return Ok(Some(if is_named { Full::Allowance } else { Full::Server }));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}
