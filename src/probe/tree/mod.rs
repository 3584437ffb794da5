//! Plans the probes that show the calls inside one call.

mod callees;
