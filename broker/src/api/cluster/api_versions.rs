//! ApiVersions 0–5. Each feature has one level.

use kafka_protocol::{
    messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey},
    protocol::Request,
};

use crate::api::{APIS, prelude::*};

const FEATURES: [(&str, i16); 4] = [
    ("group.version", 1),
    ("share.version", 2),
    ("streams.version", 1),
    ("transaction.version", 2),
];

fn versions() -> impl Iterator<Item = ApiVersion> {
    APIS.values().map(|api| {
        // Kafka claims these too: without them, librdkafka before 2.11.1 stops compressing.
        let min = if api.key == ProduceRequest::KEY { 0 } else { api.versions.min };
        ApiVersion::default()
            .with_api_key(api.key)
            .with_min_version(min)
            .with_max_version(api.versions.max)
    })
}

/// Tells a client that is newer than we are which version to ask in.
pub(crate) fn unsupported() -> ApiVersionsResponse {
    let own = versions().filter(|api| api.api_key == ApiVersionsRequest::KEY);
    ApiVersionsResponse::default()
        .with_error_code(UnsupportedVersion.code())
        .with_api_keys(own.collect())
}

fn with_features() -> ApiVersionsResponse {
    let supported = FEATURES.map(|(name, level)| {
        SupportedFeatureKey::default()
            .with_name(name.into())
            .with_min_version(level)
            .with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        let named = FinalizedFeatureKey::default().with_name(name.into());
        named.with_min_version_level(level).with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_supported_features(supported.into())
        .with_finalized_features(finalized.into())
        .with_finalized_features_epoch(0)
}

fn is_software_name(name: &str) -> bool {
    let edges_fit = !name.is_empty() && name.trim_matches(['-', '.']) == name;
    edges_fit
        && name.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"-.".contains(&letter))
}

impl Serve for ApiVersionsRequest {
    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        Verdict::Pass
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let (broker, version) = (&context.broker, context.version);
        context
            .session
            .software
            .get_or_init(|| format!("{:.64}", self.client_software_name.as_str()));
        context
            .session
            .software_version
            .get_or_init(|| format!("{:.64}", self.client_software_version.as_str()));
        let named = version < 3
            || (is_software_name(&self.client_software_name)
                && is_software_name(&self.client_software_version));

        let is_us = |cluster: &str| {
            self.node_id == broker.node.id.0 && cluster == broker.controller.image().id.to_base64()
        };
        let refuse =
            |error: ResponseError| ApiVersionsResponse::default().with_error_code(error.code());
        match &self.cluster_id {
            cluster if !named || cluster.is_some() != (self.node_id != -1) => {
                refuse(InvalidRequest)
            }
            Some(cluster) if !is_us(cluster) => refuse(RebootstrapRequired),
            _ if version < 3 => ApiVersionsResponse::default().with_api_keys(versions().collect()),
            _ => with_features().with_api_keys(versions().collect()),
        }
    }
}

register!(Api::plain::<ApiVersionsRequest>("ApiVersions"));
