//! `alluvion doctor` on stores that only seem to be S3, and settings that no store could follow.

use super::mock::{Cloud, Mock, Reply, Request, Verdict};

#[tokio::test]
async fn it_fails_a_store_that_ignores_ranges_races_or_uploads_in_parts() {
    type Rule = fn(&mut Request) -> Verdict;
    let rules: [(_, Rule); 4] = [
        ("ranged reads", |request| {
            request.headers.remove("range");
            Verdict::Serve
        }),
        ("conditional writes", |request| {
            request.headers.remove("if-none-match");
            Verdict::Serve
        }),
        ("conditional writes", |request| match request.path.contains("raced") {
            true => Verdict::WithoutLock,
            false => Verdict::Serve,
        }),
        ("multipart uploads", |request| match request.asks("partNumber") {
            true => Verdict::Answer(Reply::error(501, "NotImplemented", "")),
            false => Verdict::Serve,
        }),
    ];
    for (check, rule) in rules {
        let mock = Mock::start(Cloud::S3).await;
        let mut broker = mock.broker();
        broker.set_variables(&[("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "secret")]);
        mock.set_rule(rule);
        let report = broker.doctor(&[]).await;
        let failed =
            Vec::from_iter(report.iter().filter(|it| it.1.starts_with("failed")).map(|it| it.0));
        assert_eq!((failed, mock.count("")), (vec![&check.to_owned()], 0), "{report:#?}");
    }
}

#[tokio::test]
async fn settings_that_the_store_cannot_follow_are_refused() {
    for (cloud, settings, words) in [
        (Cloud::S3, &["store.class=glacier"][..], "cannot be read"),
        (
            Cloud::S3,
            &["store.encryption=AES256", "store.kms.key.id=k"],
            "needs store.encryption=aws:kms",
        ),
        (Cloud::Gcs, &["store.kms.key.id=k"], "only for S3"),
        (Cloud::Azure, &["store.class=Cool"], "only for S3 and GCS"),
    ] {
        let report = Mock::start(cloud).await.broker().doctor(settings).await;
        assert!(
            report["store"].starts_with("failed") && report["store"].contains(words),
            "{report:#?}"
        );
    }
}
