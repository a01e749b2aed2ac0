//! A MinIO server with one bucket.

use std::process::{Child, Command, Stdio};

use futures::TryStreamExt;
use object_store::{
    ObjectMeta, ObjectStore, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, Checksum},
};
use tempfile::TempDir;

use crate::{Broker, Port, eventually, install_tls_provider, tool};

const BUCKET: &str = "records";
const USER: &str = "test-user";
const PASSWORD: &str = "test-password";

pub struct Minio {
    pub port: Port,
    child: Child,
    _folder: TempDir,
}

impl Minio {
    /// The environment of a client. `endpoint` is MinIO's port, or a proxy's.
    pub fn variables(endpoint: &Port) -> Vec<(String, String)> {
        let variables = [
            ("AWS_ENDPOINT", &*format!("http://{endpoint}")),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", USER),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    pub fn url(prefix: &str) -> String {
        format!("s3://{BUCKET}/{prefix}")
    }
    pub async fn start() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
        std::fs::create_dir_all(folder.path().join("data").join(BUCKET)).unwrap();
        let child = Command::new(tool("minio/bin/minio"))
            .args(["server", "data", "--quiet", "--address", &port.to_string()])
            .env_clear()
            .envs([
                ("MINIO_ROOT_USER", USER),
                ("MINIO_ROOT_PASSWORD", PASSWORD),
                ("MINIO_BROWSER", "off"),
                ("MINIO_UPDATE", "off"),
            ])
            .env("HOME", folder.path())
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let minio = Self { port, child: child.unwrap(), _folder: folder };
        let client = Self::client(&minio.port);
        eventually("MinIO is up", async || client.list_with_delimiter(None).await.is_ok()).await;
        minio
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Points a broker at `prefix` in the bucket.
    pub fn attach(broker: &mut Broker, endpoint: &Port, prefix: &str) {
        broker.settings.push(format!("store={}", Self::url(prefix)));
        broker.environment.extend(Self::variables(endpoint));
    }

    /// A client of the bucket. Like a broker's, it sends a CRC with each upload, and no hash.
    pub fn client(endpoint: &Port) -> AmazonS3 {
        install_tls_provider();
        let builder = AmazonS3Builder::new()
            .with_bucket_name(BUCKET)
            .with_unsigned_payload(true)
            .with_checksum_algorithm(Checksum::CRC64NVME)
            .with_retry(RetryConfig { max_retries: 0, ..Default::default() });
        let set = |builder: AmazonS3Builder, (name, value): (String, String)| {
            builder.with_config(name.to_lowercase().parse().unwrap(), value)
        };
        Self::variables(endpoint).into_iter().fold(builder, set).build().unwrap()
    }

    pub async fn list(&self, prefix: &str) -> Vec<ObjectMeta> {
        Self::client(&self.port).list(Some(&prefix.into())).try_collect().await.unwrap()
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
