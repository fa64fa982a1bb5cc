"""How data travels between parties: open, sealed or summed. Every method uses these."""
