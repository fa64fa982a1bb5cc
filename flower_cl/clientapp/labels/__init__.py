"""A party's side of label sharing."""
