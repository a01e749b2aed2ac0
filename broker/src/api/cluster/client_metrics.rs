//! GetTelemetrySubscriptions 0 and PushTelemetry 0 (KIP-714). As in Kafka, they need no rights.

use std::io::Read as _;

use alluvion_admin::{Client, Sample};
use alluvion_protocol::{ClusterId, compression::Codec};
use alluvion_runtime::Work;
use uuid::Uuid;

use crate::api::prelude::*;

/// The best first.
const CODECS: [Codec; 4] = [Codec::Zstd, Codec::Lz4, Codec::Gzip, Codec::Snappy];

fn client(context: &Context, instance: Uuid) -> Client {
    let session = &context.session;
    [
        ClusterId(instance).to_base64(),
        format!("{:.256}", context.client_id.as_deref().unwrap_or_default()),
        session.software.get().cloned().unwrap_or_default(),
        session.software_version.get().cloned().unwrap_or_default(),
        session.client.ip().to_canonical().to_string(),
        session.client.port().to_string(),
    ]
}

impl Serve for GetTelemetrySubscriptionsRequest {
    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        Verdict::Pass
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let instance = Some(self.client_instance_id).filter(|id| !id.is_nil());
        let instance = instance.unwrap_or_else(|| context.caller().nonce);
        let terms = context.broker.client_metrics.terms(&client(context, instance));
        Self::Response::default()
            .with_client_instance_id(instance)
            .with_subscription_id(terms.id())
            .with_accepted_compression_types(CODECS.map(|codec| codec as i8).into())
            .with_push_interval_ms(terms.interval_ms)
            .with_telemetry_max_bytes(
                context.broker.controller.settings().telemetry_max_bytes as i32,
            )
            .with_delta_temporality(true)
            .with_requested_metrics(terms.metrics.iter().map(text).collect())
    }
}

impl Serve for PushTelemetryRequest {
    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        Verdict::Pass
    }

    async fn serve(self, context: &Context) -> Self::Response {
        Self::Response::default().with_error_code(code(&push(context, self).await))
    }
}

async fn push(context: &Context, request: PushTelemetryRequest) -> Result<(), ResponseError> {
    let (broker, client) = (&context.broker, client(context, request.client_instance_id));
    let (terms, max_bytes) =
        (broker.client_metrics.terms(&client), broker.controller.settings().telemetry_max_bytes);
    // Kafka reserves these two.
    if request.client_instance_id.as_u128() <= 1 {
        return Err(InvalidRequest);
    }
    if request.subscription_id != terms.id() {
        return Err(UnknownSubscriptionId);
    }
    broker.client_metrics.admit(&client, &terms, request.terminating)?;
    let codec =
        Codec::from_id(request.compression_type.into()).ok_or(UnsupportedCompressionType)?;
    if request.metrics.len() > max_bytes {
        return Err(TelemetryTooLarge);
    }
    let parse = move || {
        let mut plain = Vec::new();
        let read = codec
            .decompress(&request.metrics)
            .and_then(|it| it.take(max_bytes as u64 + 1).read_to_end(&mut plain));
        match read {
            _ if request.metrics.is_empty() => Ok(Vec::new()),
            Ok(bytes) if bytes > max_bytes => Err(TelemetryTooLarge),
            read => read.ok().and_then(|_| Sample::parse(&plain)).ok_or(InvalidRecord),
        }
    };
    let samples = broker.runtime.blocking_as(Work::Request, parse).await?;
    broker.client_metrics.record(&client, &terms, samples);
    Ok(())
}

register!(Api::plain::<GetTelemetrySubscriptionsRequest>("GetTelemetrySubscriptions"));
register!(Api::plain::<PushTelemetryRequest>("PushTelemetry"));
