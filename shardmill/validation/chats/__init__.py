"""Turns chats into the ids of a tokenizer, with a mask of the assistant's turns."""
