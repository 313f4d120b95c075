//! One task spawns many, and another joins their results: from submission to the join's completion, through an agent.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::harness::{Bench, Comparison, Sample, Target};
use super::work::BATCH;
use crate::planes::{Agent, Api, Postgres, Serve};

pub(super) async fn run(bench: &Bench) -> Result<Vec<Comparison>> {
    let (postgres, many) = (Postgres::start().await?, bench.size(10_000, 1_000));
    let serve = Serve::start(&bench.binary, &postgres, "plane").await?;
    let data_plane = serve.credential(&serve.tenant().await?, "data-plane").await?;
    let agent = Agent::start(&bench.binary, &data_plane).await?;
    let rounds = bench.interleave(
        async || fan(&agent.api, many).await,
        async || fan(&agent.api, many / 10).await,
    );
    Ok(vec![Comparison {
        work: format!("A fan-out of {many} tasks, with its join"),
        beside: format!("One of {}", many / 10),
        unit: " ms",
        target: Target::AtMost(12.0),
        rounds: rounds.await?,
    }])
}

async fn fan(agent: &Api, children: usize) -> Result<Sample> {
    let started = Instant::now();
    let tasks = json!([{"key": "split", "action": "a"}, {"key": "join", "action": "a", "needs": ["split"]}]);
    agent.post::<Value>("/v1/task-graphs", &json!({"name": "fan", "tasks": tasks})).await?;
    let mut joined = None;
    while joined.is_none() {
        let claimed: Value =
            agent.post("/v1/tasks/claim", &json!({"max_tasks": BATCH, "wait_seconds": 30})).await?;
        let mut completions = Vec::new();
        for task in claimed["tasks"].as_array().into_iter().flatten() {
            let mut completion = json!({"task_id": task["task_id"], "lease_id": task["lease_id"], "outcome": "succeeded", "output": 1});
            if task["key"] == "split" {
                completion["spawn"] =
                    (0..children).map(|n| json!({"key": n.to_string(), "action": "a"})).collect();
            } else if task["key"] == "join" {
                joined = Some(task["results"].as_object().map_or(0, serde_json::Map::len));
            }
            completions.push(completion);
        }
        ensure!(!completions.is_empty(), "no task came for 30 seconds");
        agent.post::<Value>("/v1/tasks/complete", &json!({"completions": completions})).await?;
    }
    ensure!(joined == Some(children + 1), "the join lacks results");
    Ok((started.elapsed().as_secs_f64() * 1e3).into())
}
