//! Takes one seed's steps on both servers, and compares the answers to each.

use std::fmt::Write;
use std::thread;

use super::answer::EFFECTS;
use super::author::Author;
use super::case::Case;
use super::deliberate::DIFFERENCES;
use super::scene::{Scene, Turn};
use super::side::{Late, Server, Side, now};
use super::step::Step;

const STEPS: usize = 100;
const LATE_MAX: usize = 5;
/// A lock ends at a different moment on each server, so nothing is compared from then on.
const LOCK_MILLIS: i64 = 59_000;

#[derive(Default)]
pub struct Report {
    pub seed: u64,
    pub steps: usize,
    pub scenes: usize,
    /// Scenes that ended because the machine was too slow.
    pub late: usize,
    /// The name of each deliberate difference, once for each step that met it.
    pub met: Vec<&'static str>,
    pub failure: Option<String>,
}

/// `servers` are FerryMQ and the stock broker. Once a difference has left them in different states, the sequence goes
/// on in a new scene.
pub fn run(servers: [Server; 2], lane: u32, seed: u64) -> Report {
    let (mut author, mut report) = (Author::new(seed), Report { seed, ..Report::default() });
    while report.steps < STEPS && report.failure.is_none() {
        report.scenes += 1;
        let (mut scene, start) = (Scene { prefix: format!("s{seed}x{}", report.scenes), turns: Vec::new() }, now());
        let mut sides = servers.map(|server| Side::new(server, lane, &scene.prefix, start));
        let mut locks_end = i64::MAX;
        while report.steps < STEPS {
            let step = author.next(&scene);
            if matches!(step, Step::Lock { .. }) {
                locks_end = locks_end.min(now() + LOCK_MILLIS);
            }
            let outcome = match take(&mut sides, scene.turns.len(), &step) {
                Ok(Ok(turn)) if now() < locks_end => judge(&mut scene, turn, &mut report),
                Ok(_) if report.late == LATE_MAX => Err("the machine is too slow for this test".to_owned()),
                Ok(_) => {
                    report.late += 1;
                    break;
                }
                Err(panic) => Err(panic),
            };
            match outcome {
                Ok(Servers::Alike) => continue,
                Ok(Servers::Apart) => {}
                Err(cause) => report.failure = Some(describe(seed, &scene, &step, &cause)),
            }
            break;
        }
        if report.failure.is_none() {
            sides.into_iter().for_each(|side| side.clear_away(&scene.topics(), &scene.groups()));
        }
    }
    report
}

enum Servers {
    Alike,
    Apart,
}

/// The outer error is the text of a panic.
fn take(sides: &mut [Side; 2], index: usize, step: &Step) -> Result<Result<Turn, Late>, String> {
    let [ferrymq, stock] = thread::scope(|scope| {
        let threads = sides.each_mut().map(|side| scope.spawn(move || side.take(index, step)));
        threads.map(|thread| thread.join().map_err(|panic| panic.downcast_ref::<String>().cloned().unwrap_or_default()))
    });
    let (ferrymq, stock) = (ferrymq?, stock?);
    Ok(ferrymq.and_then(|ferrymq| Ok(Turn { step: step.clone(), ferrymq, stock: stock? })))
}

fn judge(scene: &mut Scene, turn: Turn, report: &mut Report) -> Result<Servers, String> {
    let Turn { step, ferrymq, stock } = &turn;
    let (mut met, mut unexplained) = (Vec::new(), String::new());
    for field in ferrymq.differences(stock) {
        let case = Case { scene, step, ferrymq, stock, field };
        match DIFFERENCES.iter().find(|difference| (difference.explains)(&case)) {
            Some(difference) => met.push(difference),
            None => _ = write!(unexplained, "{field} is {:?}, not {:?}; ", ferrymq.get(field), stock.get(field)),
        }
    }
    if !unexplained.is_empty() {
        return Err(format!("{unexplained}\n  FerryMQ: {ferrymq:#}\n  stock:   {stock:#}"));
    }
    report.steps += 1;
    report.met.extend(DIFFERENCES.iter().map(|it| it.name).filter(|&name| met.iter().any(|it| it.name == name)));
    let stays = |name: &&str| ferrymq.get(name) != stock.get(name) && (*name != "stored" || turn.mending().is_none());
    let lasts = met.iter().any(|it| it.lasts) || EFFECTS.iter().any(stays);
    scene.turns.push(turn);
    Ok(if lasts { Servers::Apart } else { Servers::Alike })
}

fn describe(seed: u64, scene: &Scene, last: &Step, cause: &str) -> String {
    let mut text = format!("\nThe steps of seed {seed}, in the scene that failed:\n");
    for (index, Turn { step, ferrymq, stock }) in scene.turns.iter().enumerate() {
        _ = writeln!(text, "{index:4} {step:?}\n       {ferrymq}");
        if ferrymq.differences(stock).iter().any(|field| !field.contains('.')) {
            _ = writeln!(text, "       stock: {stock}");
        }
    }
    text + &format!("Seed {seed} fails at {last:?}\n  {cause}\n")
}
