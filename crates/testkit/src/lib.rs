//! Internal to Outboard: strict stand-ins for hosted services.
