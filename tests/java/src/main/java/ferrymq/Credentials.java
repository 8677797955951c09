package ferrymq;

import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.remoting.RPCHook;

record Credentials(String key, String secret) {
    /** Null for null, which is how a client is told not to sign. */
    static RPCHook signer(Credentials given) {
        return given == null ? null : new AclClientRPCHook(new SessionCredentials(given.key, given.secret));
    }
}
