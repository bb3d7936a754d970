//! Values that functions build are counted, and their work can be stopped.
