//! A broker's place in its cluster: forming and joining it, an immutable image of its state, typed
//! clients for the controller and the metastore, and the replicas and coordinators that the broker hosts.

mod access;
mod balancer;
mod clock;
mod controller;
mod coordinators;
mod formation;
mod hosted;
mod image;
mod metastore;
mod replicas;
mod steering;

pub use access::Access;
pub use balancer::balance;
pub use clock::Clock;
pub use controller::{ControlError, Controller};
pub use coordinators::{Coordinators, MarkerWriter, Pending};
pub use formation::{Formation, stop_if_old_copy};
pub use hosted::Hosted;
pub use image::{Image, mirror_in};
pub use metastore::MetastoreClient;
pub use replicas::{PartitionHost, Replicas};
pub use steering::Steering;
