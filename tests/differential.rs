//! The same requests to Apache Kafka and to Alluvion.
