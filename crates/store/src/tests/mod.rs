mod log;
mod power;
mod rows;
