mod fuzz;
mod log;
mod rows;
