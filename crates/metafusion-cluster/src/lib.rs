//! Runs plans on workers.
