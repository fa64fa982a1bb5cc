"""A party in private sharing."""
