"""Live models, asked through their own libraries what they save and how they load."""
