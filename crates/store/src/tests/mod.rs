mod log;
mod rows;
