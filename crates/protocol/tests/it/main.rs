//! Protocol tests on the recorded demo exchange, and the built-in models.

mod files;
mod models;
mod package;
mod stages;
