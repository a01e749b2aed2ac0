//! Where credentials come from, and what happens as they end.

use std::{fs, time::Duration};

use alluvion_harness::eventually;
use futures::future::join_all;
use serde_json::json;

use super::{
    main_job,
    mock::{Cloud, Mock, Reply, Verdict},
    produce,
};

/// Several end during a test.
const SHORT: Option<Duration> = Some(Duration::from_secs(4));
/// The store's library renews one of these at every chance, since it ends within five minutes.
const MINUTES: Option<Duration> = Some(Duration::from_secs(200));

#[tokio::test]
async fn without_credentials_the_start_stops_and_says_where_to_give_them() {
    let cases = [
        (Cloud::S3, "AWS_PROFILE"),
        (Cloud::Gcs, "GOOGLE_APPLICATION_CREDENTIALS"),
        (Cloud::Azure, "AZURE_STORAGE_ACCOUNT_KEY"),
    ];
    let check = async |(cloud, advice)| {
        let mock = Mock::start(cloud).await;
        let said = mock.broker().refusal().await;
        assert!(said.contains("there are no credentials") && said.contains(advice), "{said}");
        assert!(
            said.lines().count() == 1 && mock.state.lock().logins.refused_renewals > 0,
            "{said}"
        );
    };
    join_all(cases.map(check)).await;
}

#[tokio::test]
async fn a_renewal_that_fails_stops_no_request_and_a_token_that_has_expired_is_replaced() {
    let check = async |cloud| {
        let mock = Mock::start(cloud).await;
        mock.state.lock().logins.life = MINUTES;
        let mut broker = mock.broker();
        broker.start().await;
        mock.state.lock().logins.life = None;
        eventually("a renewal has failed", async || {
            produce(&broker, "record\n").await;
            broker.log().contains("cannot renew the store's credentials")
        })
        .await;
        produce(&broker, "record\n").await;
        assert_eq!(broker.metric("alluvion_store_errors_total", &[]).await, 0.0);

        mock.state.lock().logins.ends_ms.fill(0);
        mock.state.lock().logins.life = MINUTES;
        produce(&broker, "last\n").await;
        assert!(broker.cli("consume t").await.ends_with("record\nlast\n"));
    };
    join_all([Cloud::S3, Cloud::Gcs, Cloud::Azure].map(check)).await;
}

#[tokio::test]
async fn aws_profiles_give_keys_a_role_a_region_an_endpoint_and_authorities() {
    let mock = Mock::start(Cloud::S3).await;
    mock.state.lock().logins.life = MINUTES;
    let mut broker = mock.broker();
    broker.environment.retain(|(name, _)| !["AWS_ENDPOINT", "AWS_ALLOW_HTTP"].contains(&&**name));
    let (folder, bundle) = (broker.folder.path().join(".aws"), mock.authority.certificate());
    let endpoint = format!("endpoint_url = {}\nca_bundle = {}", mock.tls_url(), bundle.display());
    let process = folder.join("process.json");
    let config = format!(
        "[default]\n{endpoint}\n\n[profile keys]\nregion = eu-north-1\n{endpoint}\n\n\
         [profile role]\nrole_arn = arn:aws:iam::123456789012:role/broker\nsource_profile = keys\nregion = eu-west-1\n{endpoint}\n\n\
         [profile process]\ncredential_process = /bin/cat {}\n{endpoint}\n\n\
         [profile broken]\ncredential_process = /bin/false\n{endpoint}\n",
        process.display()
    );
    let keys = "[default]\naws_access_key_id = usual\naws_secret_access_key = secret\n\n\
                # A comment\n[keys]\nAWS_ACCESS_KEY_ID=named\nAWS_SECRET_ACCESS_KEY=secret\n";
    fs::create_dir(&folder).unwrap();
    fs::write(
        process,
        json!({ "Version": 1, "AccessKeyId": "printed", "SecretAccessKey": "secret" }).to_string(),
    )
    .unwrap();
    for (name, text) in [("config", &*config), ("credentials", keys)] {
        fs::write(folder.join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    for (profile, signer) in [
        (None, "usual in us-east-1"),
        (Some("keys"), "named in eu-north-1"),
        (Some("role"), "assumed_by_profile in eu-west-1"),
        (Some("process"), "printed in us-east-1"),
    ] {
        broker.set_variables(profile.map(|name| ("AWS_PROFILE", name)).as_slice());
        let report = broker.doctor(&[]).await;
        let signers = std::mem::take(&mut mock.state.lock().logins.signers);
        assert!(signers.iter().eq([signer]), "{signers:?}: {report:#?}");
    }
    // The machine has a role, which neither of these may fall back on.
    for (profile, words) in
        [("broken", "there are no credentials"), ("mistyped", "AWS_PROFILE names")]
    {
        broker.set_variables(&[("AWS_PROFILE", profile)]);
        let said = broker.refusal().await;
        assert!(said.contains(words), "{said}");
    }
    broker.set_variables(&[("AWS_PROFILE", "keys"), ("AWS_CA_BUNDLE", "/dev/null")]);
    assert!(broker.refusal().await.contains("has no PEM certificate"));
    let unreadable = folder.display().to_string();
    let bundle = bundle.display().to_string();
    broker
        .set_variables(&[("AWS_SHARED_CREDENTIALS_FILE", &unreadable), ("AWS_CA_BUNDLE", &bundle)]);
    assert!(broker.refusal().await.contains(&unreadable));
}

fn assert_tokens_have_ended(mock: &Mock) {
    let state = mock.state.lock();
    assert!(state.logins.ends_ms.len() > 3 && state.uploads_completed > 0);
}

#[tokio::test]
#[ignore = "slow; make compat runs it"]
async fn the_main_job_on_s3_over_tls_with_object_lock_a_policy_and_a_roles_tokens() {
    let mock = Mock::start(Cloud::S3).await;
    mock.state.lock().logins.life = SHORT;
    mock.set_rule(|request| {
        let demanded = [
            ("x-amz-server-side-encryption", "aws:kms"),
            ("x-amz-server-side-encryption-aws-kms-key-id", "alias/kafka"),
            ("x-amz-storage-class", "INTELLIGENT_TIERING"),
        ];
        let has_checksum =
            request.headers.keys().any(|it| it.as_str().starts_with("x-amz-checksum-"));
        if request.creates()
            && demanded.iter().any(|(name, value)| request.header(name) != Some(value))
        {
            Verdict::Answer(Reply::error(403, "AccessDenied", "The bucket's policy denies it."))
        } else if request.method == "PUT" && !has_checksum {
            Verdict::Answer(Reply::error(400, "InvalidRequest", "Object Lock needs a checksum."))
        } else {
            Verdict::Serve
        }
    });
    let mut broker = mock.broker();
    broker.environment.retain(|(name, _)| name != "AWS_ALLOW_HTTP");
    let bundle = mock.authority.certificate().display().to_string();
    broker.set_variables(&[("AWS_ENDPOINT", &mock.tls_url()), ("AWS_CA_BUNDLE", &bundle)]);
    assert!(broker.refusal().await.contains("The bucket's policy denies it"));
    broker.settings.extend(
        ["store.kms.key.id=alias/kafka", "store.class=intelligent_tiering"].map(String::from),
    );
    main_job(&mut broker, async |tier| mock.count(tier)).await;
    assert_tokens_have_ended(&mock);
}

#[tokio::test]
#[ignore = "slow; make compat runs it"]
async fn the_main_job_on_gcs_with_an_external_accounts_tokens() {
    let mock = Mock::start(Cloud::Gcs).await;
    mock.state.lock().logins.life = SHORT;
    mock.set_rule(|request| match request.header("x-goog-storage-class") {
        None if request.creates() => Verdict::Answer(Reply::error(403, "AccessDenied", "")),
        _ => Verdict::Serve,
    });
    let mut broker = mock.broker();
    let [token, file] = ["token", "account.json"].map(|name| broker.folder.path().join(name));
    let account = json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/k",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/v1/token", mock.url()),
        "credential_source": { "file": token },
    });
    fs::write(token, "of-the-pod").unwrap();
    fs::write(&file, format!("\u{feff}{account:#}")).unwrap();
    broker.set_variables(&[("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap())]);
    broker.settings.push("store.class=STANDARD".to_owned());
    main_job(&mut broker, async |tier| mock.count(tier)).await;
    assert_tokens_have_ended(&mock);
}

#[tokio::test]
#[ignore = "slow; make compat runs it"]
async fn the_main_job_on_azure_with_a_managed_identitys_tokens_leaves_no_empty_folder() {
    let mock = Mock::start(Cloud::Azure).await;
    mock.state.lock().logins.life = SHORT;
    let mut broker = mock.broker();
    main_job(&mut broker, async |tier| mock.count(tier)).await;
    assert_tokens_have_ended(&mock);
    eventually("L0 has no folder left", async || {
        !mock.state.lock().folders.iter().any(|it| it.starts_with("kafka/l0/"))
    })
    .await;
}
