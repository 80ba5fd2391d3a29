//! Taking one measurement: each method's steps, and the brokers that are kept between them.
//!
//! Halfmoon starts afresh for each. An Apache broker is started and warmed once, and is suspended
//! whenever it is not the one being measured, unless only one row needs it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::brokers::{Apache, Broker, Contender, Flush};
use crate::load::{DISK_RESERVE, Loader};
use crate::machine::{free_bytes, make_cold, poll};
use crate::plan::{HEADLINE, Method, Row, Scale};
use crate::results::{Measurement, Results};

/// The name of the run whose topic is the large store's content, and the backlog.
const LARGE: &str = "large-store";
/// A little more than a 1 KiB transaction takes on Halfmoon's disk.
const STORED_BYTES: f64 = 1400.0;
/// The transactions a second that go on while a backlog is drained.
const BACKGROUND_RATE: u32 = 2000;
const EMPTY_STARTS: usize = 5;

pub struct Lab {
    loader: Loader,
    scale: &'static Scale,
    scratch: PathBuf,
    suspended: BTreeMap<Apache, Broker>,
    /// A stopped Halfmoon's store, and the number of messages in it.
    large_store: Option<(TempDir, u64)>,
}

impl Lab {
    pub fn new(loader: Loader, scale: &'static Scale, scratch: PathBuf) -> Self {
        Self { loader, scale, scratch, suspended: BTreeMap::new(), large_store: None }
    }

    /// Stops the brokers and deletes the store that none of these rows has a use for.
    pub fn keep_for(&mut self, rows: &[&Row], results: &Results) {
        self.suspended.retain(|&apache, _| {
            let rivals = |row: &&Row| row.rivals().any(|it| results.rival(row, it) == Some(apache));
            rows.iter().any(rivals)
        });
        if !rows.iter().any(|row| matches!(row.method, Method::Restart | Method::Backlog)) {
            self.large_store = None;
        }
    }

    pub fn measure(
        &mut self,
        row: &Row,
        broker: Contender,
        results: &Results,
    ) -> Result<Measurement> {
        let measurement = match broker {
            Contender::Halfmoon => self.measure_halfmoon(row, results)?,
            Contender::Apache(apache) if row.method == Method::Grpc => {
                self.load(row, &self.start_apache_in_proxy(apache)?, results)?
            }
            Contender::Apache(apache) if row.method == Method::Replicated => {
                self.load(row, &self.start_apache(apache)?, results)?
            }
            Contender::Apache(apache) => self.measure_apache(row, apache, results)?,
        };
        // Apache repeats a message when a check overtakes its commit. That is noted, and no failure.
        let is_excused = |kind| kind == "duplicated" && broker != Contender::Halfmoon;
        let faults: Vec<_> = measurement.load.faults().filter(|it| !is_excused(it.0)).collect();
        ensure!(faults.is_empty(), "the audit failed: {faults:?}");
        let has_figures = row.lines.iter().all(|line| line.1.of(&measurement).is_some());
        ensure!(has_figures, "nothing was delivered in the measured time");
        Ok(measurement)
    }

    /// A broker that fails is not kept, so that the next row starts a sound one.
    fn measure_apache(
        &mut self,
        row: &Row,
        apache: Apache,
        results: &Results,
    ) -> Result<Measurement> {
        let broker = match self.suspended.remove(&apache).map(|broker| self.resume(broker)) {
            Some(Ok(broker)) => broker,
            Some(Err(error)) => {
                eprintln!("      it did not resume ({error:#}), so another is started");
                self.start_apache(apache)?
            }
            None => self.start_apache(apache)?,
        };
        if row.method == Method::Backlog {
            broker.processes.pin(&self.loader.cores.all)?;
            self.fill(&broker, self.scale.backlog)?;
        }
        let measurement = self.load(row, &broker, results)?;
        broker.processes.signal(Signal::STOP)?;
        self.suspended.insert(apache, broker);
        Ok(measurement)
    }

    /// Its name server has forgotten it meanwhile.
    fn resume(&self, broker: Broker) -> Result<Broker> {
        broker.processes.pin(&self.loader.cores.all)?;
        broker.processes.signal(Signal::CONT)?;
        let (interval, patience) = (Duration::from_millis(200), Duration::from_secs(60));
        poll("Apache to resume", interval, patience, || Ok(self.loader.send(&broker).ok()))?;
        Ok(broker)
    }

    /// It warms up on every core, so that its compiler is done sooner.
    fn start_apache(&self, apache: Apache) -> Result<Broker> {
        let broker = Broker::apache(apache, self.new_dir()?, self.scale.jvm_heap, false)?;
        let loader = &self.loader;
        self.await_topic(&broker, "warm-up")?;
        let plain = self.scale.jvm_warm_up.div_ceil(6);
        // Three compilers share the cores.
        let longest = self.scale.jvm_warm_up * if apache.flush == Flush::DLedger { 2 } else { 1 };
        for (flags, seconds) in [("--mode plain", plain), ("", (longest - plain).max(1))] {
            let load = loader.bench(&broker, &loader.cores.all, "warm-up", flags);
            loader.run(&broker, load.lasting(0, seconds))?;
        }
        Ok(broker)
    }

    /// Has the topic of the run `name` take a message. The routes of replicas lag behind an election
    /// and a new topic.
    fn await_topic(&self, broker: &Broker, name: &str) -> Result<()> {
        let (loader, flags) = (&self.loader, "--mode plain --groups 0 --count 1 --connections 1");
        poll("a new topic", Duration::from_secs(1), Duration::from_secs(90), || {
            let sent = loader.run(broker, loader.bench(broker, &loader.cores.all, name, flags));
            Ok(sent.inspect_err(|error| eprintln!("      not yet: {error:#}")).ok().map(drop))
        })
    }

    /// It has more code to compile, and gets longer for it.
    fn start_apache_in_proxy(&self, apache: Apache) -> Result<Broker> {
        let broker = Broker::apache(apache, self.new_dir()?, self.scale.jvm_heap, true)?;
        let loader = &self.loader;
        let flags = format!("--grpc {}", broker.grpc);
        let load = loader.bench(&broker, &loader.cores.all, "warm-up", &flags);
        loader.run(&broker, load.lasting(0, self.scale.jvm_warm_up * 2))?;
        Ok(broker)
    }

    fn measure_halfmoon(&mut self, row: &Row, results: &Results) -> Result<Measurement> {
        let cores = &self.loader.cores;
        match row.method {
            Method::EmptyStart => {
                let starts = (0..EMPTY_STARTS).map(|_| Ok(self.time_start(self.new_dir()?)?.1));
                let mut starts = starts.collect::<Result<Vec<_>>>()?;
                starts.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
                Ok(starts.swap_remove(EMPTY_STARTS / 2))
            }
            Method::Idle => {
                let (broker, _) = self.time_start(self.new_dir()?)?;
                sleep(Duration::from_secs(self.scale.warm_up));
                let peak_megabytes = broker.processes.peak_megabytes()?;
                Ok(Measurement { peak_megabytes, ..Measurement::default() })
            }
            Method::Sustained => {
                let broker = self.start_halfmoon(self.new_dir()?)?;
                let measurement = self.load(row, &broker, results)?;
                self.large_store = Some((broker.kill(), measurement.load.counted));
                Ok(measurement)
            }
            Method::Restart => {
                let (broker, messages) = self.open_large_store(self.scale.large_store)?;
                let load = self.loader.bench(&broker, &self.loader.cores.load, row.name, "");
                let load = load.lasting(0, self.scale.headline).start(broker.dir.path())?;
                sleep(Duration::from_secs(self.scale.short));
                let dir = broker.kill();
                drop(load);
                let (broker, measurement) = self.time_start(dir)?;
                self.large_store = Some((broker.kill(), messages));
                Ok(measurement)
            }
            Method::Backlog => {
                let (broker, _) = self.open_large_store(self.scale.backlog)?;
                self.load(row, &self.start_halfmoon(broker.kill())?, results)
            }
            Method::Held(_) => {
                // Long enough for the last to arrive before the first is due.
                let flags = ["--delay-levels", "40s"];
                let broker =
                    Broker::halfmoon(&self.loader.binary, self.new_dir()?, &cores.broker, &flags)?;
                let measurement = self.load(row, &broker, results)?;
                let (held, megabytes) = (measurement.load.most_waiting, measurement.peak_megabytes);
                ensure!(
                    held >= self.scale.held,
                    "only {held} were held at once, in {megabytes:.0} MB"
                );
                Ok(measurement)
            }
            Method::Secured { signed, tls } => {
                let (binary, dir) = (&self.loader.binary, self.new_dir()?);
                self.load(row, &Broker::secured(binary, dir, &cores.broker, signed, tls)?, results)
            }
            Method::Replicated => {
                let (binary, dir) = (&self.loader.binary, self.new_dir()?);
                self.load(row, &Broker::cluster(binary, dir, &cores.broker, 0)?, results)
            }
            Method::Unpinned => {
                let broker =
                    Broker::halfmoon(&self.loader.binary, self.new_dir()?, &cores.all, &[])?;
                self.load(row, &broker, results)
            }
            _ => self.load(row, &self.start_halfmoon(self.new_dir()?)?, results),
        }
    }

    /// The part of a row that is the same for every broker.
    fn load(&self, row: &Row, broker: &Broker, results: &Results) -> Result<Measurement> {
        let (loader, cores) = (&self.loader, &self.loader.cores);
        let Scale { warm_up, short, medium, deferred, .. } = *self.scale;
        let name = &format!("{}-{}", row.name, Timestamp::now().as_second());
        let bench = |flags: &str| loader.bench(broker, &cores.load, name, flags);
        let load = match row.method {
            Method::Headline => bench("").lasting(warm_up, self.scale.headline),
            Method::Replicated => {
                self.await_topic(broker, name)?;
                bench("").lasting(warm_up, self.scale.replicated)
            }
            Method::Secured { .. } => bench("").lasting(warm_up, short),
            Method::Timed(flags) => bench(flags).lasting(warm_up, short),
            Method::Unpinned => loader.bench(broker, &cores.all, name, "").lasting(warm_up, short),
            // Even a quick run needs this long, since a cold proxy takes seconds to deliver anything.
            Method::Grpc => {
                bench(&format!("--grpc {}", broker.grpc)).lasting(warm_up, medium.max(10))
            }
            Method::HalfRate => {
                let rate = results.latency_rate().context("the headline row is lacking")?;
                bench(&format!("--rate {rate:.0}")).lasting(warm_up, medium)
            }
            Method::Topics => bench("--topics 1000 --queues 2")
                .lasting(self.scale.topics_warm_up, short)
                .open_ended(),
            Method::Deferred(flags) => bench(&format!("{flags} --count {deferred}")),
            Method::Timers => bench(&format!("--mode timers --count {deferred}")),
            Method::Held(flags) => bench(&format!("{flags} --count {}", self.scale.held)),
            Method::Java(mode @ "transactions") => {
                loader.java(broker, name, mode, medium + warm_up, medium)?
            }
            Method::Java(mode) => loader.java(broker, name, mode, short, short.div_ceil(2))?,
            Method::Sustained => {
                self.ensure_room(results)?;
                loader.bench(broker, &cores.load, LARGE, "").lasting(warm_up, self.scale.sustained)
            }
            Method::Backlog => {
                broker.processes.settle(loader.settling)?;
                make_cold(broker.dir.path());
                bench(&format!("--backlog {LARGE}-0 --rate {BACKGROUND_RATE}"))
                    .lasting(warm_up, medium)
            }
            Method::Restart | Method::EmptyStart | Method::Idle => {
                unreachable!("these have no load")
            }
        };
        broker.processes.pin(if row.method == Method::Unpinned {
            &cores.all
        } else {
            &cores.broker
        })?;
        loader.measure(broker, load, row.shows_cost())
    }

    /// Fails at once, rather than minutes into the sustained run.
    fn ensure_room(&self, results: &Results) -> Result<()> {
        let headline = results.measurement(HEADLINE, Contender::Halfmoon);
        let rate = headline.map_or(0.0, |measurement| measurement.load.per_second);
        let needed = (rate * STORED_BYTES) as u64 * self.scale.sustained + DISK_RESERVE;
        ensure!(
            free_bytes(&self.scratch)? > needed,
            "this needs {} GiB of free disk",
            needed >> 30
        );
        Ok(())
    }

    fn open_large_store(&mut self, at_least: u64) -> Result<(Broker, u64)> {
        let (dir, messages) = match self.large_store.take() {
            Some(store) => store,
            None => (self.new_dir()?, 0),
        };
        let broker = self.start_halfmoon(dir)?;
        if messages < at_least {
            self.fill(&broker, at_least - messages)?;
        }
        Ok((broker, messages.max(at_least)))
    }

    fn fill(&self, broker: &Broker, count: u64) -> Result<()> {
        let flags = format!("--mode plain --batch 64 --in-flight 4 --groups 0 --count {count}");
        let load = self.loader.bench(broker, &self.loader.cores.all, LARGE, &flags);
        self.loader.run(broker, load).map(drop)
    }

    fn time_start(&self, dir: TempDir) -> Result<(Broker, Measurement)> {
        let started = Instant::now();
        let broker = self.start_halfmoon(dir)?;
        self.loader.send(&broker)?;
        let start_seconds = started.elapsed().as_secs_f64();
        Ok((broker, Measurement { start_seconds, ..Measurement::default() }))
    }

    fn start_halfmoon(&self, dir: TempDir) -> Result<Broker> {
        Broker::halfmoon(&self.loader.binary, dir, &self.loader.cores.broker, &[])
    }

    fn new_dir(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("store-", &self.scratch)?)
    }
}
