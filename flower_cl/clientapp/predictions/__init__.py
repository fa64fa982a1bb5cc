"""A party's side of prediction sharing."""
