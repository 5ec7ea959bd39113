//! The entry points. Each checks that the event is the guarded cgroup's and passes it on.

mod address;
mod cgroup;
mod fence;
mod on_demand;
mod tracing;
