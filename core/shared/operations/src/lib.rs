//! What each service is asked, and what it answers.

pub mod admin;
pub mod app;
pub mod audit;
pub mod kv;
pub mod level3;
pub mod site;
pub mod txn;
