//! Every elementwise function of the table, against independent values.
