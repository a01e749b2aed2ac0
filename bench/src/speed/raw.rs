//! What the store does with no broker in front of it.

use std::time::{Duration, Instant};

use alluvion_harness::Minio;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, aws::AmazonS3, path::Path};

use crate::{
    measure::{MIB, noise},
    model::Model,
};

const OBJECT_BYTES: usize = 4 << 20;
const OBJECTS: usize = 400;
const AT_ONCE: usize = 48;
const LONG_GET_BYTES: usize = 128 << 20;

/// In MiB/s.
pub struct Rates {
    pub put: f64,
    pub get: f64,
    pub one_connection: f64,
}

async fn discard(store: &AmazonS3, key: &Path) -> object_store::Result<()> {
    store.get(key).await?.into_stream().try_for_each(async |_| Ok(())).await
}

pub async fn rates(model: &Model) -> Rates {
    let (store, body) = (Minio::client(&model.proxy.port), Bytes::from(noise(OBJECT_BYTES)));
    let rate = async |put: bool| {
        let began = Instant::now();
        let requests = stream::iter(0..OBJECTS).map(|number| {
            let (store, body, key) = (store.clone(), body.clone(), format!("raw/{number}").into());
            tokio::spawn(async move {
                match put {
                    true => store.put(&key, body.into()).await.map(drop),
                    false => discard(&store, &key).await,
                }
            })
        });
        requests.buffer_unordered(AT_ONCE).for_each(async |done| done.unwrap().unwrap()).await;
        (OBJECTS * OBJECT_BYTES) as f64 / MIB / began.elapsed().as_secs_f64()
    };
    let (put, get, key) = (rate(true).await, rate(false).await, "raw/long".into());
    Minio::client(&model.minio.port).put(&key, noise(LONG_GET_BYTES).into()).await.unwrap();
    let began = Instant::now();
    discard(&store, &key).await.unwrap();
    Rates { put, get, one_connection: LONG_GET_BYTES as f64 / MIB / began.elapsed().as_secs_f64() }
}

/// The time of one small PUT.
pub async fn put(store: &AmazonS3, bytes: usize) -> Duration {
    let (body, began) = (noise(bytes), Instant::now());
    store.put(&"raw/small".into(), body.into()).await.unwrap();
    began.elapsed()
}
