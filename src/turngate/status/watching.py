"""What is watched on disk: clients' paths, and the folders of skills."""

from turngate.protocol.status import SkillRoot, Watching
from turngate.services import Services
from turngate.status.view import StatusView, short

_LISTED = 50


def watching(view: StatusView) -> Watching:
    found = Watching(paths=[], polling=False, skill_roots=[], held_skill_changes=0)
    services = view.services
    if view.has(Services.watcher):
        paths = view.first("watching.paths", _LISTED, services.watcher.paths)
        found.paths = list(map(short, paths))
        found.polling = services.watcher.polling
    if view.has(Services.skills):
        found.held_skill_changes = len(services.skills.throttle.waiting)
        followed = services.skills.follower.followed
        roots = [
            SkillRoot(
                path=short(root.path),
                watched=bool(each.watches),
                skills=len(scan.skills),
                errors=len(scan.errors),
            )
            for root, each in followed.items()
            if (scan := each.scan)
        ]
        roots.sort(key=lambda root: (-root.errors, -root.skills))
        found.skill_roots = roots
    return found
