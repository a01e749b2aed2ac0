//! Real clients and real stores.
