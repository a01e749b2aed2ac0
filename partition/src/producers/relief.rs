//! Whether the wait for L0 holds a producer back, so that it should go inline. Time is an argument.
//!
//! The sign is that its requests come only when we answer one, or that it falls silent until we do. The check is a trial: it stays inline only
//! if its rate rises there. It returns to L0 once it sends less than L0 has been seen to carry for it.

use std::time::Duration;

use tokio::time::Instant;

use crate::Path;

/// A request counts as prompted by an answer if it comes within this, or a third of that answer's wait.
const MIN_REACTION: Duration = Duration::from_millis(10);
/// The sign must last this long, and through so many waits for L0, one after the other.
const NOTICE_AFTER: Duration = Duration::from_millis(750);
const NOTICE_ROUNDS: u32 = 3;
/// A request that is this many times smaller than the largest shows that the producer's queue has emptied.
const SHRINKAGE: usize = 8;
/// A producer whose requests only vary much in size gets its trial after this long.
const DOUBT_FOR: Duration = Duration::from_secs(60);
/// A producer that waits for each request, and goes from broker to broker, is judged by so many of them.
const SERIAL_REQUESTS: u32 = 8;
const SERIAL_GAP: Duration = Duration::from_secs(1);
/// A producer with more requests in flight has no small limit on them. If it falls silent, its queue is full.
const FEW_IN_FLIGHT: u32 = 5;
const TRIAL: Duration = Duration::from_secs(1);
/// Of the rate through L0: what a trial must reach, and what a producer must fall below to return.
const RISE: f64 = 1.3;
const FALL: f64 = 0.8;
/// A producer stays inline for at least this long. That doubles if it is soon held back again.
const MIN_STAY: Duration = Duration::from_secs(5);
/// The pause after a trial that has failed. It grows fourfold with each.
const MIN_PAUSE: Duration = Duration::from_secs(4);
const MAX_PATIENCE: Duration = Duration::from_secs(300);

/// Requests in a row.
#[derive(Clone, Copy)]
struct Streak {
    since: Instant,
    /// Of the requests after the first, which ends the time before the streak.
    bytes: u64,
    requests: u32,
    /// Waits for L0, each of which began after the last had ended.
    rounds: u32,
}

impl Streak {
    fn new(since: Instant) -> Self {
        Self { since, bytes: 0, requests: 0, rounds: 0 }
    }

    fn add(&mut self, bytes: usize) {
        (self.bytes, self.requests) = (self.bytes + bytes as u64, self.requests.saturating_add(1));
    }

    fn lasts(&self, duration: Duration, now: Instant) -> bool {
        self.rounds >= NOTICE_ROUNDS && now - self.since >= duration
    }

    fn rate(&self, now: Instant) -> f64 {
        self.bytes as f64 / (now - self.since).as_secs_f64()
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Window,
    /// `held_rate` is what the producer got through L0. `backlog` counts the first requests, which had
    /// waited in the producer and so say nothing of its rate.
    Trial {
        held_rate: f64,
        sent: Streak,
        backlog: u32,
    },
    /// `sent` is what it has sent since it was last looked at.
    Inline {
        held_rate: f64,
        sent: Streak,
    },
}

pub(crate) struct Relief {
    phase: Phase,
    pub in_flight: u32,
    pub is_transactional: bool,
    /// Answers that no request has followed yet. The last one's time, and its request's wait.
    prompts: u32,
    answered: (Instant, Duration),
    round_ended: Instant,
    /// Requests that were all prompted. Those of them since the producer's queue was last seen empty, and
    /// the largest of these.
    prompted: Streak,
    backlogged: Streak,
    largest: usize,
    /// Requests that each came with none in flight, and how many of them came at once after an answer.
    serial: Streak,
    immediate: u32,
    /// Requests in bursts, each of which ended a silence just after an answer. Those count as its rounds.
    bursts: Streak,
    /// When the last request came, how many were in flight with it, and when the last burst began.
    last_sent: (Instant, u32),
    burst_began: Instant,
    /// Whether the last request would have gone inline had it asked to.
    may_inline: bool,
    stay: Duration,
    returned: Option<Instant>,
    /// After a trial has failed: the pause, and its end.
    pause: Option<(Duration, Instant)>,
}

impl Relief {
    pub fn new(now: Instant) -> Self {
        let streak = Streak::new(now);
        Self {
            phase: Phase::Window,
            in_flight: 0,
            is_transactional: false,
            prompts: 0,
            answered: (now, Duration::ZERO),
            round_ended: now,
            prompted: streak,
            backlogged: streak,
            largest: 0,
            serial: streak,
            immediate: 0,
            bursts: streak,
            last_sent: (now, 0),
            burst_began: now,
            may_inline: false,
            stay: MIN_STAY,
            returned: None,
            pause: None,
        }
    }

    pub fn is_relieved(&self) -> bool {
        !matches!(self.phase, Phase::Window)
    }

    /// Whether it shows the sign, and no trial has just proved that wrong.
    pub fn is_held(&self, now: Instant) -> bool {
        let is_sending = self.in_flight > 0 || now - self.answered.0 < SERIAL_GAP;
        let shows_sign =
            [self.backlogged, self.bursts].iter().any(|it| it.lasts(NOTICE_AFTER, now));
        is_sending && !self.is_paused(now) && shows_sign
    }

    fn is_paused(&self, now: Instant) -> bool {
        self.pause.is_some_and(|(_, until)| now < until)
    }

    /// Notes a request, and says whether it should go inline.
    pub fn sent(&mut self, bytes: usize, now: Instant) -> bool {
        self.observe(bytes, now);
        self.observe_bursts(bytes, now);
        self.in_flight += 1;
        self.phase = match self.phase {
            Phase::Window => self.begin_trial(now).unwrap_or(Phase::Window),
            Phase::Trial { held_rate, sent, .. } if now - sent.since >= TRIAL => {
                self.end_trial(held_rate, sent, now)
            }
            Phase::Trial { held_rate, mut sent, backlog } => {
                sent.add(if sent.requests < backlog { 0 } else { bytes });
                Phase::Trial { held_rate, sent, backlog }
            }
            Phase::Inline { held_rate, mut sent } if now - sent.since < self.stay => {
                sent.add(bytes);
                Phase::Inline { held_rate, sent }
            }
            // One that is still held back has been kept in L0 against its need, so its rate says nothing.
            Phase::Inline { held_rate, sent }
                if sent.rate(now) > FALL * held_rate || self.is_held(now) =>
            {
                Phase::Inline { held_rate, sent: Streak::new(now) }
            }
            Phase::Inline { .. } => {
                self.returned = Some(now);
                self.start_over(now)
            }
        };
        self.is_relieved()
    }

    /// Notes the answer to a request, which took `path` and `waited` so long.
    pub fn answered(&mut self, path: Path, waited: Duration, now: Instant) {
        self.in_flight = self.in_flight.saturating_sub(1);
        (self.prompts, self.answered) = (self.prompts.saturating_add(1), (now, waited));
        self.may_inline = !matches!(path, Path::Window(Some(_)));
        if path == Path::Inline && self.is_relieved() {
            self.forget_signs(now);
        } else if path != Path::Inline && self.round_ended + waited <= now {
            self.round_ended = now;
            for streak in [&mut self.prompted, &mut self.backlogged, &mut self.serial] {
                streak.rounds = streak.rounds.saturating_add(1);
            }
        }
    }

    fn observe(&mut self, bytes: usize, now: Instant) {
        let (gap, waited) = (now - self.answered.0, self.answered.1);
        let is_prompted = self.prompts > 0 && gap <= (waited / 3).max(MIN_REACTION);
        self.prompts = if is_prompted { self.prompts - 1 } else { 0 };
        [&mut self.prompted, &mut self.backlogged, &mut self.serial]
            .into_iter()
            .for_each(|it| it.add(bytes));
        if !is_prompted {
            self.prompted = Streak::new(now);
        }
        if !is_prompted || (self.in_flight > 0 && bytes * SHRINKAGE < self.largest) {
            (self.backlogged, self.largest) = (Streak::new(now), 0);
        }
        self.largest = self.largest.max(bytes);
        if self.in_flight > 0 || gap > SERIAL_GAP || self.serial.requests > 3 * SERIAL_REQUESTS {
            (self.serial, self.immediate) = (Streak::new(now), 0);
        }
        // Between two transactions' requests comes a commit, which is no pause of the producer's choosing.
        let soon = if self.is_transactional { 2 * waited } else { waited / 8 };
        self.immediate += u32::from(gap <= soon);
    }

    fn observe_bursts(&mut self, bytes: usize, now: Instant) {
        let (last_at, in_flight) =
            std::mem::replace(&mut self.last_sent, (now, self.in_flight + 1));
        let (answered_at, waited) = self.answered;
        let was_silent = now - last_at >= (waited / 4).max(3 * MIN_REACTION);
        let is_woken = answered_at > last_at && now - answered_at <= 2 * MIN_REACTION;
        self.bursts.add(bytes);
        if was_silent && is_woken && in_flight > FEW_IN_FLIGHT {
            (self.bursts.rounds, self.burst_began) = (self.bursts.rounds.saturating_add(1), now);
        } else if was_silent || now - self.burst_began > 2 * waited {
            self.bursts = Streak::new(now);
        }
    }

    fn begin_trial(&mut self, now: Instant) -> Option<Phase> {
        let is_serial = self.serial.requests >= SERIAL_REQUESTS && self.immediate >= 2;
        let signs = [
            (self.backlogged, self.backlogged.lasts(NOTICE_AFTER, now)),
            (self.bursts, self.bursts.lasts(NOTICE_AFTER, now)),
            (self.prompted, self.prompted.lasts(DOUBT_FOR, now)),
            (self.serial, is_serial && self.serial.lasts(NOTICE_AFTER, now)),
        ];
        let may_try = self.may_inline && !self.is_paused(now);
        let (streak, _) = signs.into_iter().find(|(_, shows)| *shows && may_try)?;
        let backlog = self.in_flight - 1 + self.prompts;
        Some(Phase::Trial { held_rate: streak.rate(now), sent: Streak::new(now), backlog })
    }

    fn end_trial(&mut self, held_rate: f64, sent: Streak, now: Instant) -> Phase {
        if sent.bytes as f64 >= RISE * held_rate * TRIAL.as_secs_f64() {
            let is_back_soon = self.returned.is_some_and(|at| now - at < MAX_PATIENCE / 5);
            self.stay = if is_back_soon { (2 * self.stay).min(MAX_PATIENCE) } else { MIN_STAY };
            self.pause = None;
            return Phase::Inline { held_rate, sent };
        }
        // One that has stopped sending, or was kept in L0, has not had its trial.
        if now - sent.since < TRIAL + TRIAL / 2 && self.may_inline {
            let pause = self.pause.map_or(MIN_PAUSE, |(last, _)| (4 * last).min(MAX_PATIENCE));
            self.pause = Some((pause, now + pause));
        }
        self.start_over(now)
    }

    fn start_over(&mut self, now: Instant) -> Phase {
        self.forget_signs(now);
        Phase::Window
    }

    fn forget_signs(&mut self, now: Instant) {
        (self.prompted, self.backlogged, self.serial) =
            (Streak::new(now), Streak::new(now), Streak::new(now));
        (self.bursts, self.largest, self.immediate) = (Streak::new(now), 0, 0);
    }
}

#[cfg(test)]
mod tests;
