//! As `std::signal`.
