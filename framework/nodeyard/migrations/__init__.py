"""Converting stored records between two layouts, reversibly. The plugin group is provisional."""
