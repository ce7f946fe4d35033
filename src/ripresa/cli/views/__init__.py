"""How things look: functions that give lines, and write nothing."""
