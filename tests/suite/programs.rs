//! Whole programs: functions, loops, conditions and imports.
