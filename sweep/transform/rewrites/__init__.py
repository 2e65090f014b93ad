"""Our rewrites, a file each: match, check, replace. Each changes an `ir.Model` in place."""
