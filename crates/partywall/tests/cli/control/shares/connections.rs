//! Connections that say nothing, or that wait.

use futures_util::future::{join_all, select_all};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{announce, connect, quickly, status};
use crate::support::{AgentHome, Api, PATIENCE, Process, Serve};

/// More of them than the process may have files, of which half stop within their headers.
async fn outlast_silence(api: &Api, process: &Process) {
    let mut silent = Vec::new();
    for number in 0..220 {
        let mut stream = connect(api).await;
        if number % 2 == 0 {
            let _ = stream.write_all(b"GET /healthz HTTP/1.1\r\nHo").await;
        }
        silent.push(stream);
    }
    assert_eq!(quickly(status(&mut announce(api, "GET /healthz", 0).await)).await, 200);
    assert!(process.stderr().contains("too many connections are open"));
    for mut stream in silent {
        let closed = tokio::time::timeout(PATIENCE, stream.read(&mut [0])).await.unwrap();
        assert!(matches!(closed, Ok(0) | Err(_)), "{closed:?}");
    }
}

/// Long polls on more connections than there are.
async fn refuse_more_polls(api: &Api, other: &Api, path: &str) {
    let body = br#"{"wait_seconds": 30}"#;
    let poll = async || {
        let mut stream = announce(api, "POST /v1/tasks/claim", body.len()).await;
        stream.write_all(body).await.unwrap();
        stream
    };
    let mut polls = join_all((0..56).map(|_| poll())).await;
    let first = select_all(polls.iter_mut().map(|stream| Box::pin(status(stream))));
    assert_eq!(quickly(first).await.0, 429);
    quickly(other.get(path)).await.expect(200);
}

#[tokio::test]
async fn silent_connections_give_way_and_time_out_on_both_planes() {
    let mut serve = Serve::pooled().await;
    serve.home.limits = Some("-n 200");
    serve.restart().await;
    let (noisy, quiet) = (serve.tenant("noisy").await, serve.tenant("quiet").await);
    let mut home = AgentHome::new(&quiet.data_plane, &[]);
    home.limits = Some("-n 200");
    let mut agent = home.start().await;
    tokio::join!(
        outlast_silence(&serve.api, &serve.process),
        outlast_silence(&agent.api, &agent.process)
    );
    refuse_more_polls(&noisy.data_plane, &quiet.member, "/v1/task-graphs").await;
    agent.connected().await;
    refuse_more_polls(&agent.api, &agent.api, "/healthz").await;

    agent.home.limits = Some("-S -n 200");
    agent.restart().await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", agent.process.pid())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_ne!(files.split_whitespace().next(), Some("200"));
}
