"""etcd's logins, users and roles. Permissions are only stored, so no user but root reaches a key."""

import bcrypt
from aetcd.rpc import rpc_pb2

from tests.sim.world.etcd import tls
from tests.sim.world.etcd.state import Rejected, User

_FOR_ANY_USER = ("StatusRequest", "MemberListRequest", "LeaseTimeToLiveRequest", "LeaseLeasesRequest")


class AuthCalls:
    def user_of(self, server, endpoint, login):
        """A token counts before a certificate. It lasts as long as the process, and the user's password."""
        token = dict(login).get("token")
        if not (token and server.state.auth):
            certificate = endpoint.access.ca and endpoint.access.certificate
            return tls.common_name(certificate) if certificate and "client-cert-auth" in server.flags else ""
        name, password = server.tokens.get(token, ("", None))
        if name not in server.state.users or server.state.users[name].password != password:
            raise Rejected("invalid auth token", "UNAUTHENTICATED")
        return name

    def authorize(self, server, request, user):
        call = request.DESCRIPTOR.name
        if not server.state.auth or call == "AuthenticateRequest":
            return
        if not user:
            raise Rejected("user name is empty", "INVALID_ARGUMENT")
        if call in _FOR_ANY_USER or (call == "AlarmRequest" and request.action == request.GET):
            return
        if "root" not in server.state.users.get(user, User(b"")).roles:
            raise Rejected("permission denied", "PERMISSION_DENIED")

    def AuthenticateRequest(self, server, request):
        def log_in(state):
            if not state.auth:
                raise Rejected("authentication is not enabled")
            user = state.users.get(request.name)
            if user and not user.password:
                raise Rejected("authentication failed, password was given for no password user", "UNKNOWN")
            if not user or not _fits(request.password.encode(), user.password):
                raise Rejected("authentication failed, invalid user ID or password", "INVALID_ARGUMENT")
            token = f"{state.cluster_id}.{state.index}"
            for member in server.leader.followers:
                member.tokens[token] = (request.name, user.password)
            return rpc_pb2.AuthenticateResponse(token=token)

        return self._raft.commit(server, log_in)

    def AuthStatusRequest(self, server, _):
        return self._raft.commit(
            server, lambda s: rpc_pb2.AuthStatusResponse(enabled=s.auth, authRevision=s.auth_revision)
        )

    def AuthEnableRequest(self, server, _):
        def enable(state):
            if "root" not in state.users:
                raise Rejected("root user does not exist")
            if "root" not in state.users["root"].roles:
                raise Rejected("root user does not have root role")
            state.auth = True

        self._raft.commit(server, enable)

    def AuthDisableRequest(self, server, _):
        def disable(state):
            state.auth_revision += state.auth
            state.auth = False
            for member in server.leader.followers:
                member.tokens = {}

        self._raft.commit(server, disable)

    def AuthUserListRequest(self, server, _):
        return self._raft.commit(server, lambda state: rpc_pb2.AuthUserListResponse(users=sorted(state.users)))

    def AuthRoleListRequest(self, server, _):
        return self._raft.commit(server, lambda state: rpc_pb2.AuthRoleListResponse(roles=sorted(state.roles)))

    def AuthUserGetRequest(self, server, request):
        return self._raft.commit(server, lambda s: rpc_pb2.AuthUserGetResponse(roles=_user(s, request.name).roles))

    def AuthRoleGetRequest(self, server, request):
        return self._raft.commit(server, lambda state: rpc_pb2.AuthRoleGetResponse(perm=_role(state, request.role)))

    def AuthUserAddRequest(self, server, request):
        if request.name in server.state.users:
            raise Rejected("user name already exists")
        self._set(server, "users", request.name, User(request.password.encode()))

    def AuthUserDeleteRequest(self, server, request):
        _user(server.state, request.name)
        if request.name == "root" and server.state.auth:
            raise Rejected("invalid auth management", "INVALID_ARGUMENT")
        self._set(server, "users", request.name, None)

    def AuthUserChangePasswordRequest(self, server, request):
        user = _user(server.state, request.name)
        self._set(server, "users", request.name, user._replace(password=user.password and request.password.encode()))
        for member in server.leader.followers:
            member.tokens = {token: login for token, login in member.tokens.items() if login[0] != request.name}

    def AuthUserGrantRoleRequest(self, server, request):
        user = _user(server.state, request.user)
        if request.role != "root":
            _role(server.state, request.role)
        if request.role not in user.roles:
            self._set(server, "users", request.user, user._replace(roles=tuple(sorted((*user.roles, request.role)))))

    def AuthUserRevokeRoleRequest(self, server, request):
        user = _user(server.state, request.name)
        if request.name == request.role == "root" and server.state.auth:
            raise Rejected("invalid auth management", "INVALID_ARGUMENT")
        if request.role not in user.roles:
            raise Rejected("role is not granted to the user")
        self._set(server, "users", request.name, _revoked(user, request.role))

    def AuthRoleAddRequest(self, server, request):
        if request.name in server.state.roles:
            raise Rejected("role name already exists")
        self._set(server, "roles", request.name, ())

    def AuthRoleDeleteRequest(self, server, request):
        def delete(state):
            _role(state, request.role)
            state.roles = {name: granted for name, granted in state.roles.items() if name != request.role}
            state.users = {name: _revoked(user, request.role) for name, user in state.users.items()}
            state.auth_revision += 1

        self._raft.commit(server, delete)

    def AuthRoleGrantPermissionRequest(self, server, request):
        others = _without(_role(server.state, request.name), request.perm)
        self._set(server, "roles", request.name, (*others, request.perm))

    def AuthRoleRevokePermissionRequest(self, server, request):
        granted = _role(server.state, request.role)
        others = _without(granted, request)
        if others == granted:
            raise Rejected("permission is not granted to the role")
        self._set(server, "roles", request.role, others)

    def _set(self, server, table, name, value):
        def change(state):
            entries = getattr(state, table) | {name: value}
            setattr(state, table, {name: entry for name, entry in entries.items() if entry is not None})
            state.auth_revision += 1

        self._raft.commit(server, change)


def _fits(password, stored):
    """Only a snapshot brings a hash."""
    return bcrypt.checkpw(password, stored) if stored.startswith(b"$2b$") else password == stored


def _user(state, name):
    if name not in state.users:
        raise Rejected("user name not found")
    return state.users[name]


def _role(state, name):
    if name not in state.roles:
        raise Rejected("role name not found")
    return state.roles[name]


def _revoked(user, role):
    return user._replace(roles=tuple(other for other in user.roles if other != role))


def _without(permissions, span):
    return tuple(other for other in permissions if (other.key, other.range_end) != (span.key, span.range_end))
