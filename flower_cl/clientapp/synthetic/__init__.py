"""A party's side of a synthetic pool: the sums, and the rows that it draws from them."""
