//! Seeded sequences of requests, made to FerryMQ and to a stock broker alike. Their answers and deliveries may differ
//! only as [`deliberate::DIFFERENCES`] says.

mod answer;
mod author;
mod case;
mod deliberate;
mod dice;
mod scene;
mod sequence;
mod side;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Mutex;
use std::{env, fs, thread};

use ferrymq_tests::{Cluster, StockBroker, programs};

use self::deliberate::DIFFERENCES;
use self::side::{FLUSH_TOPIC, Server};

const SEEDS_DEFAULT: Range<u64> = 0..8;
/// A sequence mostly waits for timers, so many run at a time.
const LANES: u32 = 20;
/// So many delay levels take a second, and the one after them an hour.
const SHORT_LEVELS: u32 = 5;
const TIMER_PRECISION_MILLIS: i64 = 100;
const FAILURES_MAX: usize = 100;

#[test]
fn ferrymq_answers_as_a_stock_broker_does() {
    let seeds = env::var("SEEDS").map_or(SEEDS_DEFAULT, |text| parse_seeds(&text).expect("SEEDS is as in 0..500 or 7"));
    let levels = format!("{}1h", "1s ".repeat(SHORT_LEVELS as usize));
    let stock = StockBroker::standalone(&[
        &format!("messageDelayLevel={levels}"),
        &format!("timerPrecisionMs={TIMER_PRECISION_MILLIS}"),
        // Writing out its timers takes a fifth of its time, and it is never restarted.
        "timerFlushIntervalMs=3600000",
        // A thread spins until the first of these intervals has passed.
        "transactionMetricFlushInterval=1000",
        // By default its name server can miss one of two changes that come at the same time.
        "enableSingleTopicRegister=true",
        "registerNameServerPeriod=10000",
        "recallMessageEnable=true",
        "transactionTimeOut=500",
        "transactionCheckInterval=1000",
        // By default it refuses what has waited for a few seconds, as happens on a busy machine.
        "brokerFastFailureEnable=false",
    ]);
    let cluster = Cluster::serve().nodes(1).without_group_address().set("timer.levels", levels);
    let cluster = cluster.set("transaction.first_check", "500ms").start();
    stock.create_topic(FLUSH_TOPIC, LANES);
    cluster.create_topic(FLUSH_TOPIC, LANES);
    let IpAddr::V4(stock_ip) = stock.address().ip() else { unreachable!("a sandbox has IPv4 addresses") };
    let servers =
        [Server { ip: cluster.ip(1), name: Cluster::GROUP }, Server { ip: stock_ip, name: StockBroker::NAME }];

    let (waiting, reports) = (Mutex::new(seeds), Mutex::new(Vec::<sequence::Report>::new()));
    let failed = || Vec::from_iter(reports.lock().unwrap().iter().filter(|it| it.failure.is_some()).map(|it| it.seed));
    let next = || waiting.lock().unwrap().next().filter(|_| failed().len() < FAILURES_MAX);
    thread::scope(|scope| {
        for lane in 0..LANES {
            let (next, reports) = (&next, &reports);
            scope.spawn(move || {
                while let Some(seed) = next() {
                    let report = sequence::run(servers, lane, seed);
                    report.failure.iter().for_each(|failure| eprintln!("{failure}"));
                    reports.lock().unwrap().push(report);
                }
            });
        }
    });

    let (failed, reports) = (failed(), reports.into_inner().unwrap());
    let mut met = BTreeMap::from_iter(DIFFERENCES.iter().map(|difference| (difference.name, 0)));
    reports.iter().flat_map(|report| &report.met).for_each(|name| *met.entry(name).or_default() += 1);
    let [steps, scenes, late] = reports.iter().fold([0; 3], |[a, b, c], it| [a + it.steps, b + it.scenes, c + it.late]);
    println!("{} seeds: {steps} steps compared, in {scenes} scenes, of which {late} ran late", reports.len());
    met.iter().for_each(|(name, count)| println!("{count:7} {name}"));
    assert!(failed.is_empty(), "seeds {failed:?} have failed; `make differential SEEDS=N` runs one again");
}

#[test]
fn the_docs_list_the_deliberate_differences() {
    let docs = fs::read_to_string(programs::repository().join("docs/compatibility.md")).unwrap();
    let section = docs.split("\n## ").find(|it| it.starts_with("Compared with a stock broker")).expect("no section");
    let rows = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let documented = BTreeSet::from_iter(rows.filter(|&name| name != "Case"));
    let listed = BTreeSet::from_iter(DIFFERENCES.iter().map(|difference| difference.name));
    assert_eq!(listed.len(), DIFFERENCES.len(), "two differences have one name");
    let unpaired = Vec::from_iter(documented.symmetric_difference(&listed));
    assert!(unpaired.is_empty(), "only the docs or only the test have {unpaired:?}");
}

fn parse_seeds(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((start, end)) => start.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok().and_then(|seed: u64| Some(seed..seed.checked_add(1)?))?,
    };
    (!seeds.is_empty()).then_some(seeds)
}
