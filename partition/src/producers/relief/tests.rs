use std::collections::VecDeque;

use alluvion_protocol::admin::Obstacle;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

const FLAT_OUT: usize = 1 << 30;
const RECORD_BYTES: usize = 1024;

/// A producer and a broker, a millisecond at a time. Windows close every 250 ms.
struct Model {
    relief: Relief,
    random: StdRng,
    began: Instant,
    now_ms: u64,
    max_in_flight: usize,
    max_request_bytes: usize,
    obstacle: Option<Obstacle>,
    queued_bytes: usize,
    last_sent_ms: u64,
    /// When each request was sent, when it is answered, and its path.
    in_flight: VecDeque<(u64, u64, Path)>,
    put_ms: u64,
}

#[derive(Debug, Default)]
struct Seen {
    bytes: usize,
    inline_bytes: usize,
    switches: u32,
    first_inline_ms: Option<u64>,
}

impl Model {
    fn new(seed: u64, max_in_flight: usize, max_request_bytes: usize) -> Self {
        let (began, random) = (Instant::now(), StdRng::seed_from_u64(seed));
        let (relief, (now_ms, obstacle, queued_bytes, last_sent_ms, in_flight, put_ms)) =
            (Relief::new(began), Default::default());
        Self {
            relief,
            random,
            began,
            now_ms,
            max_in_flight,
            max_request_bytes,
            obstacle,
            queued_bytes,
            last_sent_ms,
            in_flight,
            put_ms,
        }
    }

    /// The application offers so many records a second. A request lingers for 5 ms unless it is full.
    fn run(&mut self, seconds: u64, per_second: usize) -> Seen {
        let (mut seen, from_ms) = (Seen::default(), self.now_ms);
        for at in from_ms..from_ms + 1000 * seconds {
            let now = self.began + Duration::from_millis(at);
            let due = |ms: u64| per_second * ms as usize / 1000;
            self.queued_bytes =
                (self.queued_bytes + (due(at + 1) - due(at)) * RECORD_BYTES).min(32 << 20);
            if at % 250 == 0 {
                self.put_ms = self.random.random_range(40..140);
            }
            while let Some((sent, _, path)) = self.in_flight.pop_front_if(|it| it.1 <= at) {
                self.relief.answered(path, Duration::from_millis(at - sent), now);
            }
            while self.in_flight.len() < self.max_in_flight
                && (self.queued_bytes >= self.max_request_bytes
                    || (self.queued_bytes > 0 && at >= self.last_sent_ms + 5))
            {
                let (bytes, was_relieved) =
                    (self.queued_bytes.min(self.max_request_bytes), self.relief.is_relieved());
                let is_inline = self.relief.sent(bytes, now) && self.obstacle.is_none();
                self.in_flight.push_back(match is_inline {
                    true => (at, at + 3, Path::Inline),
                    false => (at, (at / 250 + 1) * 250 + self.put_ms, Path::Window(self.obstacle)),
                });
                (self.queued_bytes, self.last_sent_ms) = (self.queued_bytes - bytes, at);
                seen.bytes += bytes;
                seen.inline_bytes += bytes * usize::from(is_inline);
                seen.switches += u32::from(was_relieved != self.relief.is_relieved());
                seen.first_inline_ms = seen.first_inline_ms.or(is_inline.then_some(at - from_ms));
            }
        }
        self.now_ms += 1000 * seconds;
        seen
    }

    fn is_held(&self) -> bool {
        self.relief.is_held(self.began + Duration::from_millis(self.now_ms))
    }
}

#[test]
fn a_producer_that_is_held_back_goes_inline_within_two_seconds_and_stays() {
    let producers = [
        (5, 16 << 10, FLAT_OUT),
        (1, RECORD_BYTES, FLAT_OUT),
        (1, 16 << 10, 500),
        (5, 1 << 20, FLAT_OUT),
    ];
    for (seed, (max_in_flight, max_request_bytes, per_second)) in
        (0..40).zip(producers.into_iter().cycle())
    {
        let seen = Model::new(seed, max_in_flight, max_request_bytes).run(30, per_second);
        assert!(
            seen.first_inline_ms.is_some_and(|ms| ms < 2000) && seen.switches == 1,
            "seed {seed}: {seen:?}"
        );
    }
}

#[test]
fn a_producer_that_l0_carries_stays_there() {
    let producers = [
        (5, 1 << 20, 1000),
        (5, 16 << 10, 50),
        (1_000_000, 1 << 20, 1000),
        (1_000_000, 1 << 20, 40_000),
        (5, 1 << 20, 2),
        (1, 1 << 20, 1000),
    ];
    for (seed, (max_in_flight, max_request_bytes, per_second)) in
        (0..12).zip(producers.into_iter().cycle())
    {
        let seen = Model::new(seed, max_in_flight, max_request_bytes).run(900, per_second);
        assert!(100 * seen.inline_bytes < seen.bytes, "seed {seed}: {seen:?}");
    }
}

#[test]
fn a_producer_returns_to_l0_once_that_could_carry_it() {
    let mut model = Model::new(1, 5, 16 << 10);
    assert_eq!(model.run(10, 5000).switches, 1);
    assert_eq!(model.run(11, 50).switches, 1);
    assert_eq!(model.run(20, 50).inline_bytes, 0);
    assert!(model.run(5, 5000).first_inline_ms.is_some_and(|ms| ms < 2000));
}

#[test]
fn a_producer_at_the_edge_of_what_l0_carries_does_not_flap() {
    for per_second in (100..600).step_by(25) {
        let seen = Model::new(per_second as u64, 5, 16 << 10).run(600, per_second);
        assert!(seen.switches <= 16, "{per_second} a second: {seen:?}");
    }
}

#[test]
fn a_producer_that_may_not_go_inline_counts_as_held_back_until_it_may() {
    let mut model = Model { obstacle: Some(Obstacle::Behind), ..Model::new(1, 5, 16 << 10) };
    assert_eq!((model.run(20, FLAT_OUT).switches, model.is_held()), (0, true));
    model.obstacle = None;
    assert!(model.run(5, FLAT_OUT).first_inline_ms.is_some_and(|ms| ms < 1000) && !model.is_held());
    model.obstacle = Some(Obstacle::Behind);
    assert_eq!((model.run(20, FLAT_OUT).switches, model.is_held()), (0, true));
}

/// It takes 100 ms to fill its queue, with a request every few of those. `wake_ms` is when it begins again.
fn bursts_are_relieved(seed: u64, wake_ms: impl Fn(u64) -> u64) -> bool {
    let (began, mut random) = (Instant::now(), StdRng::seed_from_u64(seed));
    let (mut relief, at) = (Relief::new(began), |ms| began + Duration::from_millis(ms));
    (0..7).any(|round| {
        let (mut ms, mut sent, mut is_relieved) = (250 * round + wake_ms(round), Vec::new(), false);
        while ms < 250 * round + wake_ms(round) + 100 {
            is_relieved |= relief.sent(random.random_range(1000..200_000), at(ms));
            sent.push(ms);
            ms += random.random_range(2..8);
        }
        let end = 250 * (round + 1);
        sent.iter().for_each(|ms| relief.answered(Path::Window(None), at(end) - at(*ms), at(end)));
        is_relieved
    })
}

#[test]
fn a_producer_whose_queue_fills_gets_a_trial_and_one_that_keeps_its_own_time_does_not() {
    for seed in 0..20 {
        assert!(bursts_are_relieved(seed, |_| 6));
        assert!(!bursts_are_relieved(seed, |round| 30 + round % 2 * 60));
    }
}
