//! Incremental fetch sessions.

use kafka_protocol::messages::FetchRequest;

use crate::differential::pair::Pair;

const CLOSE: i32 = -1;

struct Session {
    id: i32,
    epoch: i32,
}

impl Session {
    async fn open(pair: &mut Pair, case: &str, offsets: &[(&str, i32, i64)]) -> Self {
        let request = amend!(pair.fetch(offsets), { session_epoch: 0 });
        Self { id: pair.fetch_in_session(case, &request).await.session_id, epoch: 1 }
    }

    async fn send(&self, pair: &mut Pair, case: &str, epoch: i32, request: FetchRequest) -> i32 {
        let request = amend!(request, { session_id: self.id, session_epoch: epoch });
        pair.fetch_in_session(case, &request).await.session_id
    }

    async fn next(&mut self, pair: &mut Pair, case: &str, request: FetchRequest) {
        self.send(pair, case, self.epoch, request).await;
        self.epoch += 1;
    }

    async fn poll(&mut self, pair: &mut Pair, case: &str, offsets: &[(&str, i32, i64)]) {
        self.next(pair, case, pair.fetch(offsets)).await;
    }
}

pub async fn incremental(pair: &mut Pair) {
    if pair.version::<FetchRequest>() < 7 {
        return;
    }
    pair.create("a", 3, &[]).await;
    pair.create("b", 1, &[]).await;
    pair.append("a", 0, pair.plain(&[0, 1])).await;
    let mut session = Session::open(pair, "opened", &[("a", 0, 0), ("a", 1, 0)]).await;
    session.poll(pair, "the same again", &[]).await;
    session.poll(pair, "moved on", &[("a", 0, 2)]).await;
    pair.append("a", 1, pair.plain(&[2])).await;
    session.poll(pair, "new records", &[]).await;
    session.poll(pair, "partitions added", &[("a", 1, 1), ("a", 2, 0), ("b", 0, 0)]).await;
    session.poll(pair, "no news", &[]).await;
    session
        .next(pair, "waiting in vain", amend!(pair.fetch(&[]), { min_bytes: 1, max_wait_ms: 10 }))
        .await;
    session.poll(pair, "out of range", &[("a", 2, 9)]).await;
    session.poll(pair, "still out of range", &[]).await;
    session.poll(pair, "in range again", &[("a", 2, 0)]).await;

    for index in 0..3 {
        pair.append("a", index, pair.plain(&[3])).await;
    }
    for _ in 0..4 {
        session
            .next(pair, "partitions take turns", amend!(pair.fetch(&[]), { max_bytes: 1 }))
            .await;
    }
    let forget = |pair: &Pair, topic: &str, indexes: &[i32]| {
        amend!(pair.fetch(&[]), {
            forgotten_topics_data: [{ topic: topic, topic_id: pair.id(topic), partitions: indexes }],
        })
    };
    session.next(pair, "partitions forgotten", forget(pair, "a", &[0, 1, 9])).await;
    session.poll(pair, "an unknown partition", &[("a", 9, 0), ("a", 2, 1)]).await;
    session.send(pair, "an old epoch", session.epoch - 1, pair.fetch(&[])).await;
    session.send(pair, "a future epoch", session.epoch + 1, pair.fetch(&[])).await;
    let stray = amend!(pair.fetch(&[]), { session_id: 12345, session_epoch: 1 });
    pair.check("an unknown session", &stray).await;
    pair.check("an epoch with no session", &amend!(stray, { session_id: 0 })).await;
    pair.connection += 1;
    pair.delete("b").await;
    session.poll(pair, "a topic deleted", &[]).await;
    session.next(pair, "that topic forgotten", forget(pair, "b", &[0])).await;
    session.next(pair, "all forgotten", forget(pair, "a", &[2, 9])).await;
    session.poll(pair, "after all was forgotten", &[("a", 0, 0)]).await;

    let mut old = Session::open(pair, "opened again", &[("a", 0, 3)]).await;
    let id = old.send(pair, "reset", 0, pair.fetch(&[("a", 0, 0)])).await;
    old.poll(pair, "after its reset", &[]).await;
    let mut session = Session { id, epoch: 1 };
    session.send(pair, "closed", CLOSE, pair.fetch(&[("a", 0, 2)])).await;
    session.poll(pair, "after its close", &[]).await;
    Session::open(pair, "opened with nothing", &[]).await;
}
