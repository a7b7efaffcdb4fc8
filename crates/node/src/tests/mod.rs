mod model;
mod writes;
