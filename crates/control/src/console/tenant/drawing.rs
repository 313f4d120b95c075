//! A task graph as a picture. The table under it says the same in words.

use std::collections::HashMap;
use std::fmt::Write;

use itertools::Itertools;
use maud::{Markup, html};
use partywall_page::{counted, number};

use super::layout::{self, Layout, TASK_HEIGHT};
use super::tasks::path;
use crate::console::parts::tone;
use crate::console::state;
use crate::graphs::Task;
use crate::states::TaskState;

/// Past these, arrows tell a reader nothing, and the graph is drawn stage by stage.
const MOST_TASKS: usize = 100;
const MOST_NEEDS: usize = 300;
/// Of one stage. Those that have not succeeded come first when some are left out.
const MOST_SQUARES: usize = 1000;

const WIDTH: f64 = 160.0;
const HEIGHT: f64 = TASK_HEIGHT - 8.0;
const GAP: f64 = 44.0;
const MARGIN: f64 = 16.0;
/// Room inside a task's box for its focus ring.
const INSET: f64 = 4.0;

pub(super) fn draw(tasks: &[Task]) -> Markup {
    let needs = needs(tasks);
    let is_small = tasks.len() <= MOST_TASKS && needs.iter().flatten().count() <= MOST_NEEDS;
    html! {
        div.drawing role="group" aria-label="The graph, from its first stage to its last" tabindex="0" {
            @if is_small { (with_arrows(tasks, &Layout::of(&needs))) } @else { (by_stage(tasks, &needs)) }
        }
    }
}

/// What each task follows. One that was there when a task that it needs spawned others follows those instead.
fn needs(tasks: &[Task]) -> Vec<Vec<usize>> {
    let positions: HashMap<_, usize> = tasks.iter().map(|task| &task.key).zip(0..).collect();
    let position = |key: &String| positions.get(key).copied();
    let parent = |task: &Task| position(task.spawned_by.as_ref()?);
    let children = tasks
        .iter()
        .zip(0..)
        .filter_map(|(task, index)| Some((parent(task)?, index)))
        .into_group_map();
    let needs_of = |(index, task): (usize, &Task)| {
        let (mut open, mut needs) =
            (task.needs.0.iter().filter_map(position).collect_vec(), Vec::from_iter(parent(task)));
        while let Some(needed) = open.pop() {
            match children.get(&needed).filter(|spawned: &&Vec<usize>| index < spawned[0]) {
                Some(spawned) => open.extend(spawned),
                None => needs.push(needed),
            }
        }
        needs.into_iter().rev().unique().collect()
    };
    tasks.iter().enumerate().map(needs_of).collect()
}

fn left(stage: usize) -> f64 {
    MARGIN + stage as f64 * (WIDTH + GAP)
}

fn with_arrows(tasks: &[Task], layout: &Layout) -> Markup {
    let (mut met, mut unmet, mut tips) = (String::new(), String::new(), String::new());
    for (index, place) in layout.places.iter().enumerate() {
        let (x, y) = (left(place.stage) + INSET, MARGIN + place.y);
        for from in place.from.iter().map(|&from| &layout.places[from]) {
            let line =
                if tasks[from.task].state == TaskState::Succeeded { &mut met } else { &mut unmet };
            let (start, height) = (left(from.stage) + WIDTH - INSET, MARGIN + from.y);
            let bend = (start + x - 6.0) / 2.0;
            let end = if layout.is_lane(index) { x + WIDTH - 2.0 * INSET } else { x - 6.0 };
            let _ =
                write!(line, "M{start} {height}C{bend} {height} {bend} {y} {} {y}H{end}", x - 6.0);
        }
        if !layout.is_lane(index) && !place.from.is_empty() {
            let _ = write!(tips, "M{x} {y}l-7-4v8z");
        }
    }
    html! {
        svg width=(left(layout.stages) - GAP + MARGIN) height=(layout.height + 2.0 * MARGIN) {
            path.need.unmet d=(unmet) {}
            path.need d=(met) {}
            path.tip d=(tips) {}
            @for (task, place) in tasks.iter().zip(&layout.places) {
                foreignObject x=(left(place.stage)) y=(MARGIN + place.y - HEIGHT / 2.0) width=(WIDTH) height=(HEIGHT) {
                    a.node.(tone(task.state).class()) href=(path(task.task_id)) title=(task.key) {
                        strong { (task.key) }
                        span.under { (task.action) }
                        (state(task.state))
                    }
                }
            }
        }
    }
}

fn by_stage(tasks: &[Task], needs: &[Vec<usize>]) -> Markup {
    let stages = layout::stages(needs).into_iter().zip(tasks).into_group_map();
    html! {
        ol.stages {
            @for (stage, tasks) in stages.into_iter().sorted_by_key(|(stage, _)| *stage) {
                li {
                    span.under { "Stage " (stage + 1) @if tasks.len() > 1 { ", " (counted(tasks.len(), "task")) } }
                    // Out of the keyboard's way, since the table has the same links.
                    div aria-hidden="true" {
                        @let urgency = |task: &&&Task| (tasks.len() > MOST_SQUARES).then(|| (task.state != TaskState::Failed, task.state == TaskState::Succeeded));
                        @for task in tasks.iter().sorted_by_key(urgency).take(MOST_SQUARES) {
                            a.(tone(task.state).class()) href=(path(task.task_id)) tabindex="-1"
                                title={ (task.key) ": " (task.state) } {}
                        }
                    }
                    @if tasks.len() > MOST_SQUARES { span.under { "and " (number(tasks.len() - MOST_SQUARES)) " more" } }
                }
            }
        }
    }
}
