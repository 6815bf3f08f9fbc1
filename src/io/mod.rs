//! As `std::io`.
